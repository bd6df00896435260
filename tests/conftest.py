import os

# Set before torch loads. Tests run side by side, one to a core.
os.environ["OMP_NUM_THREADS"] = "1"
