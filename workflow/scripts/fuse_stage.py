from oneshot_fl.jobs.fusion import fuse_stage
from oneshot_fl.jobs.runner import run_job

run_job(fuse_stage, snakemake.params.task, snakemake.log[0])
