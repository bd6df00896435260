from oneshot_fl.jobs.client import train_client
from oneshot_fl.jobs.runner import run_job

run_job(train_client, snakemake.params.task, snakemake.log[0])
