from oneshot_fl.jobs.combination import combine_models
from oneshot_fl.jobs.runner import run_job

run_job(combine_models, snakemake.params.task, snakemake.log[0])
