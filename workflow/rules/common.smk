"""Plans the run, and tells Snakemake what the plan found."""

import atexit
import logging
import sys
from functools import cache
from pathlib import Path

from snakemake.cli import get_argument_parser
from snakemake.common import NOTHING_TO_BE_DONE_MSG
from snakemake.io import IOFile
from snakemake.logging import logger
from snakemake.settings.types import DeploymentMethod

CHECKOUT = Path(workflow.current_basedir.get_path_or_uri(secret_free=True)).parents[1]
IS_MODULE = not workflow.modifier.is_main_snakefile()
sys.path.insert(0, str(CHECKOUT / "src"))  # this checkout's code, whichever one is installed

from oneshot_fl.cli.arguments import config_of_workflow
from oneshot_fl.config.load import load_config
from oneshot_fl.plan.cluster import cluster_of_run
from oneshot_fl.plan.invocation import PASSED_ON, Invocation, frozen_schedule
from oneshot_fl.plan.schedule import stopping_on_user_error
from oneshot_fl.plan.report_jobs import targets_of
from oneshot_fl.plan.submissions import WHOLE_GPU
from oneshot_fl.training.machine import visible_gpus


def planned(*names):
    """A job's inputs: the markers of the jobs that it waits for, of which it may have none."""

    def inputs(wildcards):
        follow_flags()
        return schedule.inputs(wildcards, names)

    return inputs


def drawn_from(rule):
    """The same for a table or figure, which also waits for the tables that it reads."""

    def inputs(wildcards):
        follow_flags()
        return schedule.report_inputs(wildcards, rule)

    return inputs


def done(folder):
    """The declared output, a marker that Snakemake may delete. The result lies beside it."""
    return touch(f"{STORE}/{folder}/{{name}}/done")


def reported(stem, kinds, category):
    return [report(f"{stem}.{kind}", category=category) for kind in kinds.split()]


def all_outputs(wildcards):
    return [output for job in invocation.report_jobs for output in job.outputs]


def our_name(rule):
    """A workflow that imports this one may have renamed its rules."""
    return our_rules.get(rule, str(rule))


@cache
def follow_flags():
    """Snakemake knows its flags only after reading this file, so the first input calls this."""
    if not workflow.is_main_process or workflow.touch:  # touching runs no job
        return
    dag, resources = workflow.dag_settings, workflow.resource_settings
    scheduling = workflow.scheduling_settings
    forced = {*dag.forcerun, *(dag.targets if dag.forcetargets else ())}
    # A flag that names a rule or a marker would not reach a job within a group.
    flags = [dag.targets, dag.until, dag.omit_from, dag.allowed_rules, resources.overwrite_threads]
    flags += [resources.overwrite_resources, scheduling and scheduling.prioritytargets]
    with stopping_on_user_error():
        invocation.follow_flags(
            forced=set(map(our_name, our_rules if dag.forceall else forced)),
            ungrouped={our_name(name) for flag in flags for name in flag or ()},
        )
    workflow.dag.forcefiles.update(invocation.outdated_files())
    if workflow.local_exec and WHOLE_GPU not in workflow.global_resources:
        if gpus := visible_gpus():  # or a pack for each core would share one GPU's memory
            workflow.register_resource(WHOLE_GPU, len(gpus))
    if IS_MODULE:  # profiles/default does not reach it, and the other rules keep their triggers
        for file in all_outputs(None):
            workflow.persistence.cleanup_metadata(IOFile(file))
    if scheduling and (limit := scheduling.max_jobs_per_timespan):
        # Under any rate limit each finished job leaves a timer that wakes the scheduler for ever,
        # until it takes a whole core. No flag lifts the default limit; one that is chosen stays.
        if (limit.max_jobs, limit.timespan) == (100, 1):
            scheduling.max_jobs_per_timespan = None


class JobEvents(logging.Handler):
    """Follows the run. Neither `onstart` nor a logger plugin would reach an imported workflow."""

    names = {}  # by Snakemake's id

    def emit(self, record):
        event, names = getattr(record, "event", None), self.names
        if event == "run_info" and getattr(record, "stats", None) and runs_jobs() and not names:
            for job in workflow.dag.needrun_jobs():
                ours = our_name(job.rule.name)
                names[job.jobid] = ours, job.wildcards.get("name", ours)
            start_run(names.values())
        elif event == "job_started":
            for job in filter(None, map(names.get, record.jobs)):
                invocation.job_started(job)
        elif event == "job_finished" and record.job_id in names:
            invocation.job_finished(names[record.job_id])
        elif event == "job_error" and getattr(record, "jobid", None) in names:
            invocation.job_failed(names[record.jobid])
        elif record.msg == NOTHING_TO_BE_DONE_MSG:
            finish_run(succeeded=True)


def runs_jobs():
    return workflow.is_main_process and not (workflow.dryrun or workflow.touch)


def start_run(jobs):
    atexit.register(invocation.close)
    in_conda = DeploymentMethod.CONDA in workflow.deployment_settings.deployment_method
    with stopping_on_user_error():
        invocation.start(
            jobs,
            elsewhere=workflow.non_local_exec,
            may_fork=not in_conda,
            force=workflow.dag_settings.forcetargets or workflow.dag_settings.forceall,
        )
    if not schedule.cluster:
        workflow.register_envvars(*PASSED_ON)  # not every cluster hands a job its environment


def finish_run(succeeded):
    if runs_jobs():
        has_report = any(our_name(job.rule.name) == "report" for job in workflow.dag.jobs)
        invocation.finish(succeeded=succeeded, has_report=has_report)


def typed_targets():
    """Snakemake hands them over only after reading this file, so its parser is asked."""
    program = Path(sys.argv[0])
    is_snakemake = program.name == "snakemake" or program.match("snakemake/__main__.py")
    return get_argument_parser().parse_known_args()[0].targets if is_snakemake else []


if workflow.is_main_process:
    targets = [] if IS_MODULE else typed_targets()
    base, given = CHECKOUT / "config" / "config.yaml", workflow.config_settings
    with stopping_on_user_error():
        if IS_MODULE:
            checked_config = load_config([base], config)
        else:
            flags = given.configfiles, given.config, given.config_args
            checked_config = config_of_workflow(base, *flags, targets)
        invocation = Invocation(checked_config, cluster_of_run(), targets)
    schedule = invocation.schedule
    our_rules = {workflow.modifier.modify_rulename(rule): rule for rule in schedule.submissions}
    logger.addHandler(JobEvents())
else:
    schedule = frozen_schedule()
RESULTS, STORE = schedule.root, schedule.root / "store"
