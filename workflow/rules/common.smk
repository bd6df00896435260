"""Loads and checks the config. This is the only file that reaches into Snakemake's settings."""

import sys
from pathlib import Path

from snakemake.common import NOTHING_TO_BE_DONE_MSG
from snakemake.logging import logger
from snakemake.settings.enums import RerunTrigger

CHECKOUT = Path(workflow.current_basedir.get_path_or_uri(secret_free=True)).parents[1]
IS_MODULE = not workflow.modifier.is_main_snakefile()
sys.path.insert(0, str(CHECKOUT / "src"))  # this checkout's code, whichever one is installed

from oneshot_fl.cli.arguments import config_of_workflow
from oneshot_fl.config.load import load_config
from oneshot_fl.papers import PAPER_TARGETS
from oneshot_fl.plan.cluster import cluster_of_run
from oneshot_fl.plan.invocation import PASSED_ON, Invocation, frozen_schedule
from oneshot_fl.plan.schedule import stopping_on_user_error
from oneshot_fl.plan.report_jobs import output_files, rule_of_target


def planned(*names):
    """A job's inputs. They count by name and not by time, since a name holds all that matters."""
    return schedule.inputs(names, ancient)


def reported(stem, kinds, category):
    return [report(f"{stem}.{kind}", category=category) for kind in kinds.split()]


def all_outputs(wildcards):
    return [output for job in invocation.report_jobs for output in job.outputs]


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
    elif record.msg == NOTHING_TO_BE_DONE_MSG and not (workflow.dryrun or workflow.touch):
        finish_run(succeeded=True)
    return True


def our_rules():
    """By the name that Snakemake knows, which a workflow that imports this one may have changed."""
    return {renamed(rule): rule for rule in schedule.submissions}


def start_run():
    rules = our_rules()
    for job in workflow.dag.needrun_jobs():
        ours = rules.get(job.rule.name, job.rule.name)
        job_names[job.jobid] = ours, job.wildcards.get("name", ours)
    with stopping_on_user_error():
        invocation.start(job_names.values(), elsewhere=workflow.non_local_exec)
    workflow.scheduler.print_progress = True  # for `watch_log`; `--quiet` still hides the text
    if not schedule.cluster:
        workflow.register_envvars(*PASSED_ON)  # not every cluster hands a job its environment
    if not IS_MODULE:
        # Cluster jobs would read these again, after any edit. They get the frozen schedule instead.
        workflow.config_settings.configfiles = []
        workflow.config_settings.config_args = []


def finish_run(succeeded):
    has_report = any(job.rule.name == renamed("report") for job in workflow.dag.jobs)
    invocation.finish(succeeded=succeeded, has_report=has_report)


def call_before(handler, ours):
    """Snakemake ignores the `onstart`, `onsuccess` and `onerror` of a module."""
    theirs = getattr(workflow, handler)
    setattr(workflow, handler, lambda log: (ours(), theirs(log)))


def ignore_records_of(rules):
    """The importing workflow's own rules still re-run when their code or parameters change."""
    from snakemake.jobs import Job

    def unless_ours(check):
        return lambda job, **options: job.rule.name not in rules and check(job, **options) or []

    for what in ("params", "input", "code", "software_stack"):
        check = getattr(workflow.persistence, f"{what}_changed")
        setattr(workflow.persistence, f"{what}_changed", unless_ours(check))
    older_than_script = Job.outputs_older_than_script_or_notebook

    async def older_unless_ours(job):
        if job.rule.name not in rules:
            async for output in older_than_script(job):
                yield output

    Job.outputs_older_than_script_or_notebook = older_unless_ours


def keep_outputs_of(rules):
    """Snakemake would delete them before a job, and after it fails. Ours replace theirs whole."""
    from snakemake.jobs import Job

    def unless_ours(remove):
        async def remove_unless_ours(job, *args):
            if job.rule.name not in rules:
                await remove(job, *args)

        return remove_unless_ours

    Job.remove_existing_output = unless_ours(Job.remove_existing_output)
    Job.cleanup = unless_ours(Job.cleanup)


def prepare_dag(*args, **options):
    """Snakemake only attaches its settings after it has read this file, so they change here.

    A result's path holds its settings and code, and it appears whole or not at all. Snakemake's
    own records could only cause needless re-runs, and its lock would outlive a killed workflow.
    """
    settings, rules = workflow.dag_settings, our_rules()
    forced = {*settings.forcerun, *(settings.targets if settings.forcetargets else ())}
    if forced := rules.keys() if settings.forceall else forced:
        with stopping_on_user_error():
            invocation.force({rules.get(name, name) for name in forced})
    scheduling, resources = workflow.scheduling_settings, workflow.resource_settings
    # A flag that names a rule or a result would not reach a job within a group.
    flags = [settings.targets, settings.until, settings.omit_from, settings.allowed_rules]
    flags += [resources.overwrite_resources, resources.overwrite_threads]
    flags += [scheduling and scheduling.prioritytargets]
    named = (name for flag in flags for name in flag or ())
    invocation.ungroup({rules.get(name, str(name)) for name in named})
    if scheduling and (limit := scheduling.max_jobs_per_timespan):
        # Under any rate limit each finished job leaves a timer that wakes the scheduler for ever,
        # until it takes a whole core. So the default limit goes; one that the user chose stays.
        if (limit.max_jobs, limit.timespan) == (100, 1):
            scheduling.max_jobs_per_timespan = None
    if not IS_MODULE:
        settings.rerun_triggers = frozenset([RerunTrigger.MTIME])
        options |= {"ignore_incomplete": True, "nolock": True}
    type(workflow)._prepare_dag(workflow, *args, **options)
    if IS_MODULE:
        ignore_records_of(rules)
    if workflow.touch:  # it runs no job, and times decide nothing here
        return
    workflow.dag.forcefiles.update(invocation.outdated_files())
    call_before("_onstart", start_run)
    call_before("_onsuccess", lambda: finish_run(succeeded=True))
    call_before("_onerror", lambda: finish_run(succeeded=False))


renamed = workflow.modifier.modify_rulename
if workflow.is_main_process:
    base, given = CHECKOUT / "config" / "config.yaml", workflow.config_settings
    with stopping_on_user_error():
        if IS_MODULE:
            checked_config = load_config([base], config)
        else:
            flags = given.configfiles, given.config, given.config_args
            checked_config = config_of_workflow(base, *flags)
        invocation = Invocation(checked_config, cluster_of_run())
    schedule = invocation.schedule
    workflow._prepare_dag = prepare_dag
    logger.addFilter(watch_log)
else:
    schedule = frozen_schedule()
keep_outputs_of(our_rules())
RESULTS, STORE = schedule.root, schedule.root / "store"
