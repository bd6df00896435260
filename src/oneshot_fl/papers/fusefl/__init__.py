"""FuseFL (Tang et al., 2024)."""
