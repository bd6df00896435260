"""Working with Slurm, and the checks of `oneshot-fl doctor` before a run."""
