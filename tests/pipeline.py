"""Runs a config's jobs in this process, without Snakemake."""

from pkgutil import resolve_name

from checkout import tiny

from oneshot_fl.config.load import parse_config
from oneshot_fl.dag.plan import Plan
from oneshot_fl.dag.steps import plan_steps
from oneshot_fl.jobs.runner import compute
from oneshot_fl.runtime.task import Task


def run_all(folder, study, edit=lambda task: task, top=None, **override):
    """`edit` may change each job's task, and `top` holds top-level keys."""
    config = tiny({"results_dir": folder, "studies": {"mine": study}}, top or {}, **override)
    plan = Plan(parse_config(config))
    steps = plan_steps(plan, None, "cpu", folder)
    for job in plan.pending():
        task = Task(**edit(steps[job.rule][job.name].task))
        module = job.modules[0] if job.modules else "oneshot_fl.jobs.download"
        compute(resolve_name(f"{module}:{job.rule}"), task, job.folder)
        job.folder.publish()
    return plan
