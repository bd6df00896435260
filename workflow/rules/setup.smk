"""Loads and checks the config. This is the only file that reaches into Snakemake's settings."""

import argparse
import os
import signal
import sys
from pathlib import Path

from snakemake.common import NOTHING_TO_BE_DONE_MSG
from snakemake.logging import logger
from snakemake.settings.enums import RerunTrigger

CHECKOUT = Path(workflow.basedir)
sys.path.insert(0, str(CHECKOUT / "src"))  # this checkout's code, whichever one is installed

from oneshot_fl.config.load import load_config
from oneshot_fl.dag.cluster import load_cluster
from oneshot_fl.dag.invocation import Invocation, frozen_schedule
from oneshot_fl.dag.schedule import stopping_on_user_error
from oneshot_fl.dag.views import PAPER_TARGETS, rule_of_target


def profile_cluster():
    """The cluster.yaml beside the profile, which Snakemake does not name to a workflow."""
    from snakemake.cli import get_profile_dir

    parser = argparse.ArgumentParser(add_help=False)
    parser.add_argument("--profile", action="append")
    profiles = parser.parse_known_args()[0].profile or [os.getenv("SNAKEMAKE_PROFILE")]
    for found in map(get_profile_dir, filter(None, reversed(profiles))):
        if found and (found[0] / "cluster.yaml").exists():
            return load_cluster(found[0] / "cluster.yaml")


def retry_preempted_jobs():
    """The plugin waits for Slurm to requeue a PREEMPTED job, but in squeue that state is final."""
    import snakemake_executor_plugin_slurm as plugin

    query = plugin.query_job_status

    async def query_with_preemption_as_failure(command, logger):
        states, seconds = await query(command, logger)
        if states and command.startswith("squeue"):
            states = {job: state.replace("PREEMPTED", "CANCELLED") for job, state in states.items()}
        return states, seconds

    plugin.query_job_status = query_with_preemption_as_failure


job_names = {}  # by Snakemake's id


def watch_log(record):
    """Snakemake has no hook for a job's start and end, nor for a run with nothing to do."""
    event = getattr(record, "event", None)
    if event == "job_started" and job_names:
        for job in filter(None, map(job_names.get, record.jobs)):
            invocation.job_started(job)
    elif event == "job_finished" and record.job_id in job_names:
        invocation.job_finished(job_names[record.job_id])
    elif event == "job_error" and getattr(record, "jobid", None) in job_names:
        invocation.job_failed(job_names[record.jobid], record.log)
    elif record.msg == NOTHING_TO_BE_DONE_MSG and not workflow.dryrun:
        finish_run(succeeded=True)
    return True


def start_run():
    for job in workflow.dag.needrun_jobs():
        job_names[job.jobid] = job.rule.name, job.wildcards.get("name", job.rule.name)
    with stopping_on_user_error():
        invocation.start(job_names.values())
    workflow.scheduler.print_progress = True  # for `watch_log`; `--quiet` still hides the text
    if schedule.cluster:
        retry_preempted_jobs()
    # Cluster jobs would read these again, after any edit. They get the frozen schedule instead.
    workflow.config_settings.configfiles = []
    workflow.config_settings.config_args = []


def finish_run(succeeded):
    has_report = any(job.rule.name == "report" for job in workflow.dag.jobs)
    invocation.finish(succeeded=succeeded, has_report=has_report)


def all_outputs(wildcards):
    return [output for view in invocation.views for output in view.outputs]


def prepare_dag(*args, **options):
    """Snakemake only attaches its settings after it has read this file, so they change here.

    A result's path holds its settings and code, and it appears whole or not at all. Snakemake's
    own records could only cause needless re-runs, and its lock would outlive a killed workflow.
    """
    settings = workflow.dag_settings
    settings.rerun_triggers = frozenset([RerunTrigger.MTIME])
    forced = {*settings.forcerun, *(settings.targets if settings.forcetargets else ())}
    if settings.forceall:
        forced = {rule.name for rule in workflow.rules}
    if forced:
        with stopping_on_user_error():
            invocation.force(forced)
    scheduling = workflow.scheduling_settings
    if scheduling and (limit := scheduling.max_jobs_per_timespan):
        # Under any rate limit each finished job leaves a timer that wakes the scheduler for ever,
        # until it takes a whole core. So the default limit goes; one that the user chose stays.
        if (limit.max_jobs, limit.timespan) == (100, 1):
            scheduling.max_jobs_per_timespan = None
    options |= {"ignore_incomplete": True, "nolock": True}
    type(workflow)._prepare_dag(workflow, *args, **options)


if workflow.is_main_process:
    files = [CHECKOUT / "config" / "config.yaml", *workflow.config_settings.configfiles]
    with stopping_on_user_error():
        checked_config = load_config(files, workflow.config_settings.config)
        invocation = Invocation(checked_config, profile_cluster())
    schedule = invocation.schedule
    workflow._prepare_dag = prepare_dag
    logger.addFilter(watch_log)
else:
    schedule = frozen_schedule()
    # Slurm's warning before the time limit is for the script. It would kill Snakemake itself.
    signal.signal(signal.SIGUSR1, signal.SIG_IGN)
