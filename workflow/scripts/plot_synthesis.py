from oneshot_fl.jobs.view import run_view
from oneshot_fl.report.synthesis import plot_synthesis

run_view(plot_synthesis, snakemake.params.view, snakemake.log[0])
