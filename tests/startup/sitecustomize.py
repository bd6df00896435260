"""Python runs this as it starts, in the processes that tests start."""

import gc

# At the default of 700, a fifth of importing torch or Snakemake goes into looking for garbage.
gc.set_threshold(50_000)
