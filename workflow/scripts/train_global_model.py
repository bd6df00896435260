from oneshot_fl.jobs.global_model import train_global_model
from oneshot_fl.jobs.runner import run_job

run_job(train_global_model, snakemake.params.task, snakemake.log[0])
