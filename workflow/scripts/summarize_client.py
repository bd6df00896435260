from oneshot_fl.jobs.runner import run_job
from oneshot_fl.jobs.summary import summarize_client

run_job(summarize_client, snakemake.params.task, snakemake.log[0])
