"""Loads and checks the config. This is the only file that reaches into Snakemake's settings."""

import argparse
import os
import signal
import sys
from pathlib import Path

from snakemake.settings.enums import RerunTrigger

CHECKOUT = Path(workflow.basedir)
sys.path.insert(0, str(CHECKOUT / "src"))  # this checkout's code, whichever one is installed

from oneshot_fl.config.load import load_config
from oneshot_fl.dag.cluster import load_cluster
from oneshot_fl.dag.invocation import Invocation, frozen_schedule
from oneshot_fl.dag.schedule import stop
from oneshot_fl.dag.views import PAPER_TARGETS, rule_of_target
from oneshot_fl.errors import UserError


def profile_cluster():
    """The cluster.yaml beside the profile, which Snakemake does not name to a workflow."""
    from snakemake.cli import get_profile_dir

    parser = argparse.ArgumentParser(add_help=False)
    parser.add_argument("--profile", action="append")
    profiles = parser.parse_known_args()[0].profile or [os.getenv("SNAKEMAKE_PROFILE")]
    for found in map(get_profile_dir, filter(None, reversed(profiles))):
        if found and (found[0] / "cluster.yaml").exists():
            return load_cluster(found[0] / "cluster.yaml")


def start_run():
    jobs = [(job.rule.name, job.wildcards.get("name", job.rule.name)) for job in workflow.dag.needrun_jobs()]
    try:
        invocation.start(jobs)
    except UserError as error:
        stop(error)
    # Cluster jobs would read these again, after any edit. They get the frozen schedule instead.
    workflow.config_settings.configfiles = []
    workflow.config_settings.config_args = []


def finish_run(succeeded):
    invocation.finish(succeeded=succeeded)
    if succeeded and any(job.rule.name == "report" for job in workflow.dag.jobs):
        print(f"Report: {(schedule.root / 'report.html').absolute()}", file=sys.stderr)


def all_outputs(wildcards):
    return [output for view in invocation.views for output in view.outputs]


def by_name(paths):
    """Stored results count by name, not by time, unless the user forces a re-run."""
    return paths if workflow.is_main_process and invocation.forced else ancient(paths)


def prepare_dag(*args, **options):
    """Snakemake only attaches its settings after it has read this file, so they change here.

    A result's path holds its settings and code, and it appears whole or not at all. Snakemake's
    own records could only cause needless re-runs, and its lock would outlive a killed workflow.
    """
    settings = workflow.dag_settings
    settings.rerun_triggers = frozenset([RerunTrigger.MTIME])
    if settings.forceall or settings.forcerun or settings.forcetargets:
        invocation.force()
    type(workflow)._prepare_dag(workflow, *args, **options | {"ignore_incomplete": True, "nolock": True})


if workflow.is_main_process:
    files = [CHECKOUT / "config" / "config.yaml", *workflow.config_settings.configfiles]
    try:
        invocation = Invocation(load_config(files, workflow.config_settings.config), profile_cluster())
    except UserError as error:
        stop(error)
    schedule = invocation.schedule
    workflow._prepare_dag = prepare_dag
else:
    schedule = frozen_schedule()
    # Slurm's warning before the time limit is for the script. It would kill Snakemake itself.
    signal.signal(signal.SIGUSR1, signal.SIG_IGN)
