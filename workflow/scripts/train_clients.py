from oneshot_fl.jobs.client import train_client
from oneshot_fl.jobs.pack import run_pack

run_pack(train_client, snakemake.params.task, snakemake.output[0], snakemake.log[0])
