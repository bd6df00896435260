"""Loads and checks the config. This is the only file that reaches into Snakemake's settings."""

import argparse
import os
import sys
from pathlib import Path

from snakemake.settings.enums import RerunTrigger

CHECKOUT = Path(workflow.basedir)
if (CHECKOUT / "src" / "oneshot_fl").is_dir():
    # Jobs run this checkout's code, in a conda environment too.
    source = str(CHECKOUT / "src")
    sys.path.insert(0, source)
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [source, os.getenv("PYTHONPATH")]))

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


# A result's path holds its settings and code, and it appears whole or not at all. So Snakemake's
# own records can only cause needless re-runs, and its lock only blocks a restart after a kill.
if workflow.dag_settings:
    workflow.dag_settings.rerun_triggers = frozenset([RerunTrigger.MTIME])

forced = bool(workflow.dag_settings and (workflow.dag_settings.forceall or workflow.dag_settings.forcerun or workflow.dag_settings.forcetargets))
# Nor do the times of stored results matter, unless the user forces a re-run.
by_name = (lambda paths: paths) if forced else ancient

if workflow.is_main_process:
    try:
        invocation = Invocation(
            load_config(
                [CHECKOUT / "config" / "config.yaml", *workflow.config_settings.configfiles],
                workflow.config_settings.config,
            ),
            profile_cluster(),
            forced=forced,
        )
    except UserError as error:
        stop(error)
    schedule = invocation.schedule
else:
    schedule = frozen_schedule()
