from oneshot_fl.jobs.runner import run_job
from oneshot_fl.jobs.stage import train_stage

run_job(train_stage, snakemake.params.task, snakemake.log[0])
