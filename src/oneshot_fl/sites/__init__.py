"""A real federation: one file from each site, one combined model, labels for new images."""
