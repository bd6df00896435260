from oneshot_fl.runtime.devices import check_build
from oneshot_fl.stages.runner import logged

with logged(snakemake.log[0]):
    check_build(snakemake.params.gpus)
