from oneshot_fl.jobs.runner import run_job
from oneshot_fl.jobs.statistics import summarize_features

run_job(summarize_features, snakemake.params.task, snakemake.log[0])
