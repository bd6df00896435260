from oneshot_fl.jobs.view import run_view
from oneshot_fl.report.study import tabulate_study

run_view(tabulate_study, snakemake.params.view, snakemake.log[0])
