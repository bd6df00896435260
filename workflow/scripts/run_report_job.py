from oneshot_fl.report.runner import run_report_job

run_report_job(snakemake.params.job, snakemake.log[0])
