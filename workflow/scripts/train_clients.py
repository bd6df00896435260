from oneshot_fl.jobs.pack import run_pack

run_pack(snakemake.params.task, snakemake.output[0], snakemake.log[0])
