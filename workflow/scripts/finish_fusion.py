from oneshot_fl.jobs.fused_model import finish_fusion
from oneshot_fl.jobs.runner import run_job

run_job(finish_fusion, snakemake.params.task, snakemake.log[0])
