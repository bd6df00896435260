from oneshot_fl.jobs.view import run_view
from oneshot_fl.report.partition import plot_partition

run_view(plot_partition, snakemake.params.view, snakemake.log[0])
