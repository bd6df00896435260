"""Runs a config's jobs in this process, without Snakemake."""

from contextlib import chdir
from pkgutil import resolve_name

from checkout import tiny

from oneshot_fl.config.load import load_config, parse_config
from oneshot_fl.dag.plan import Plan
from oneshot_fl.dag.steps import plan_steps
from oneshot_fl.dag.views import VIEW_RULES, plan_views
from oneshot_fl.jobs.runner import compute
from oneshot_fl.runtime.task import Task
from oneshot_fl.storage.results import Result


def run_all(folder, study, edit=lambda task: task, top=None, **override):
    """`edit` may change each job's task, and `top` holds top-level keys."""
    config = tiny({"results_dir": folder, "studies": {"mine": study}}, top or {}, **override)
    return run_plan(Plan(parse_config(config)), edit)


def run_in(checkout, config, *skipped_rules):
    """Leaves the results and metrics that `checkout.run` would, without a process for each job."""
    files = [checkout.path / name for name in ("config/config.yaml", checkout.save(config))]
    with chdir(checkout.path):
        plan = run_plan(Plan(load_config(files)), skipped_rules=skipped_rules)
        if not skipped_rules:
            make_views(plan, *VIEW_RULES.keys() - {"collect_metrics"})
    return plan


def run_plan(plan, edit=lambda task: task, skipped_rules=()):
    """What follows a skipped rule is skipped too."""
    steps, skipped = plan_steps(plan, None, "cpu", plan.root), plan.forced(skipped_rules)
    for job in (job for job in plan.pending() if job not in skipped):
        task = Task(**edit(steps[job.rule][job.name].task))
        module = job.modules[0] if job.modules else "oneshot_fl.jobs.download"
        compute(resolve_name(f"{module}:{job.rule}"), task, job.folder)
        job.folder.publish()
    return plan


def make_views(plan, *skipped_rules):
    for view in plan_views(plan, plan.root):
        if view.rule not in skipped_rules:
            resolve_name(view.function)(**view.arguments)


def results(plan, study="mine"):
    return [Result(row.job.result) for row in plan.studies[study].rows]
