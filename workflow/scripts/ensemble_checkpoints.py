from oneshot_fl.jobs.ensemble import ensemble_checkpoints
from oneshot_fl.jobs.runner import run_job

run_job(ensemble_checkpoints, snakemake.params.task, snakemake.log[0])
