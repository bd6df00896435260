from oneshot_fl.jobs.runner import run_job
from oneshot_fl.jobs.split import partition_dataset

run_job(partition_dataset, snakemake.params.task, snakemake.log[0])
