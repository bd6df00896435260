from oneshot_fl.jobs.runner import run_job
from oneshot_fl.jobs.selection import score_checkpoints

run_job(score_checkpoints, snakemake.params.task, snakemake.log[0])
