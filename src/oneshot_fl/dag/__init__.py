"""Turns a config into the jobs that Snakemake runs. Imports neither torch nor Snakemake."""
