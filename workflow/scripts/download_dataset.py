from oneshot_fl.jobs.download import download_dataset
from oneshot_fl.jobs.runner import run_job

run_job(download_dataset, snakemake.params.task, snakemake.log[0])
