from oneshot_fl.jobs.runner import run_job
from oneshot_fl.jobs.selection import select_checkpoints

run_job(select_checkpoints, snakemake.params.task, snakemake.log[0])
