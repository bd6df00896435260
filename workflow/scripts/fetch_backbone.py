from oneshot_fl.jobs.backbone import fetch_backbone
from oneshot_fl.jobs.runner import run_job

run_job(fetch_backbone, snakemake.params.task, snakemake.log[0])
