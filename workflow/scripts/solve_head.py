from oneshot_fl.jobs.head import solve_head
from oneshot_fl.jobs.runner import run_job

run_job(solve_head, snakemake.params.task, snakemake.log[0])
