from oneshot_fl.jobs.view import run_view
from oneshot_fl.report.paper import tabulate_table

run_view(tabulate_table, snakemake.params.view, snakemake.log[0])
