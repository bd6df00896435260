from oneshot_fl.jobs.aggregator import train_aggregator
from oneshot_fl.jobs.runner import run_job

run_job(train_aggregator, snakemake.params.task, snakemake.log[0])
