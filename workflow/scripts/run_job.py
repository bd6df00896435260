from oneshot_fl.stages.runner import run_job
from oneshot_fl.stages.together import run_together

if isinstance(job := snakemake.params.job, list):
    run_together(job, snakemake.output[0], snakemake.log[0])
else:
    run_job(job, snakemake.log[0])
