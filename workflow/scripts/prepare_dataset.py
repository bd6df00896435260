from oneshot_fl.jobs.dataset import prepare_dataset
from oneshot_fl.jobs.runner import run_job

run_job(prepare_dataset, snakemake.params.task, snakemake.log[0])
