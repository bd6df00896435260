# How Snakemake drives Slurm. Your cluster's names go in cluster.yaml, beside this file.

executor: oneshot-slurm   # Snakemake's Slurm executor, as oneshot-fl extends it
jobs: 200              # queued or running at once
local-cores: 2         # for downloads, tables and figures, on the login node
scheduler: ilp
retries: 4             # each resumes from the last saved state, with more time and memory
keep-going: true
latency-wait: 60

slurm-requeue: true               # a pre-empted job goes back into the queue
slurm-status-command: squeue      # sacct hangs on a cluster without accounting
slurm-init-seconds-before-status-checks: 10
