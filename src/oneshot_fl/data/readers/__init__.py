"""One reader per file format. Each lists labels at once and decodes images on demand."""
