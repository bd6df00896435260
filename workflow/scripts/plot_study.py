from oneshot_fl.jobs.view import run_view
from oneshot_fl.report.study import plot_study

run_view(plot_study, snakemake.params.view, snakemake.log[0])
