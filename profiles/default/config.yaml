# What every run asks of Snakemake. A key here wins over the same key in --profile.
# The store knows which results count, and has locks that do not outlive a killed run.

rerun-triggers: mtime
ignore-incomplete: true
nolock: true
