from oneshot_fl.jobs.probes import train_probes
from oneshot_fl.jobs.runner import run_job

run_job(train_probes, snakemake.params.task, snakemake.log[0])
