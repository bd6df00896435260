from oneshot_fl.analysis.collect import collect_metrics
from oneshot_fl.jobs.view import run_view

run_view(collect_metrics, snakemake.params.view, snakemake.log[0])
