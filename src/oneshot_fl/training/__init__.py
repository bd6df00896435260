"""The one training loop, its update rule, and the procedures built on it."""
