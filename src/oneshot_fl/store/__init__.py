"""Files that appear whole or not at all: results, their checksums, locks and saved states."""
