from oneshot_fl.jobs.runner import logged
from oneshot_fl.runtime.devices import check_build

with logged(snakemake.log[0]):
    check_build(snakemake.params.gpus)
