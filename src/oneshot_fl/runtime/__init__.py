"""What a job needs from its machine: locks, signals and saved states. Computes no result."""
