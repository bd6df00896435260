from oneshot_fl.stages.runner import logged
from oneshot_fl.training.devices import check_build

with logged(snakemake.log[0]):
    check_build(snakemake.params.gpus)
