"""A folder per paper: its design, published numbers, claims, figures and tables."""

from oneshot_fl.papers import beyond, fusefl, pretraining

PAPER_TARGETS = pretraining.TARGETS | fusefl.TARGETS | beyond.TARGETS
"""Each figure and table, and the studies that it draws on. Planning needs no more than this."""
