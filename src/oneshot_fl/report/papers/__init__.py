"""Each paper's figures and tables."""
