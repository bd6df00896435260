from oneshot_fl.jobs.pretraining import pretrain_model
from oneshot_fl.jobs.runner import run_job

run_job(pretrain_model, snakemake.params.task, snakemake.log[0])
