from pathlib import Path

from oneshot_fl.stages.fork_server import call

# Snakemake deletes a declared log before each attempt, so it is given a link to ours.
link = Path(snakemake.log[0])
log = link.with_suffix(".log")
link.unlink(missing_ok=True)
link.symlink_to(log.name)

function, job, imports = snakemake.params.job
call(function, job, str(log), shared_imports=imports)
