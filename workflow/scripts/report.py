from oneshot_fl.jobs.view import run_view
from oneshot_fl.report.page import write_report

run_view(write_report, snakemake.params.view, snakemake.log[0])
