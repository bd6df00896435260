from oneshot_fl.jobs.view import run_view
from oneshot_fl.report.paper import plot_figure

run_view(plot_figure, snakemake.params.view, snakemake.log[0])
