from oneshot_fl.jobs.features import extract_features
from oneshot_fl.jobs.runner import run_job

run_job(extract_features, snakemake.params.task, snakemake.log[0])
