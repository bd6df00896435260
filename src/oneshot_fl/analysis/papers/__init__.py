"""What each paper ran, found and claimed."""
