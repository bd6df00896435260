from oneshot_fl.jobs.runner import run_job
from oneshot_fl.jobs.weights import fetch_weights

run_job(fetch_weights, snakemake.params.task, snakemake.log[0])
