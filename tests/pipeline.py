"""Runs a config's jobs in this process, without Snakemake."""

from contextlib import chdir

from checkout import tiny

from oneshot_fl.config.load import load_config, parse_config
from oneshot_fl.plan.plan import Plan
from oneshot_fl.plan.report_jobs import plan_report_jobs
from oneshot_fl.plan.submissions import plan_submissions
from oneshot_fl.stages.job import Job
from oneshot_fl.stages.reports import draw
from oneshot_fl.stages.runner import bring_up_to_date
from oneshot_fl.stages.stage import STAGES
from oneshot_fl.store.results import Result
from oneshot_fl.store.resume import Resume

REPORT_RULES = {rule: stage for rule, stage in STAGES.items() if stage.files}


def run_all(folder, study, edit=lambda frozen: frozen, top=None, **override):
    """`edit` may change each frozen job, and `top` holds top-level keys."""
    config = tiny({"results_dir": folder, "studies": {"mine": study}}, top or {}, **override)
    return run_plan(Plan(parse_config(config)), edit)


def run_in(checkout, config, *skipped_rules):
    """Leaves the results and metrics that `checkout.run` would, without a process for each job."""
    files = [checkout.path / name for name in ("config/config.yaml", checkout.save(config))]
    with chdir(checkout.path):
        plan = run_plan(Plan(load_config(files)), skipped_rules=skipped_rules)
        for job in plan_report_jobs(plan, plan.root) * (not skipped_rules):
            if job.rule == "collect_metrics":
                job.stage.run(job, Resume())  # with its fingerprint, so a later run knows the files
    return plan


def run_plan(plan, edit=lambda frozen: frozen, skipped_rules=()):
    """What follows a skipped rule is skipped too."""
    submissions = plan_submissions(plan, None, "cpu", plan.root)
    skipped = set()
    for job in plan.pending():
        if job.rule in skipped_rules or not skipped.isdisjoint(job.after):
            skipped.add(job)
        else:
            bring_up_to_date(Job.from_plain(edit(submissions[job.rule][job.name].job)), "no log")
    plan.force(())
    return plan


def make_figures(plan, *skipped_rules):
    for job in plan_report_jobs(plan, plan.root):
        if job.rule not in skipped_rules:
            draw(job)


def results(plan, study="mine"):
    return [Result(row.job.result) for row in plan.studies[study].rows]


def maker(job, name):
    """The job, or the list of jobs, behind one of a job's inputs."""
    makers, paths = {earlier.result: earlier for earlier in job.after}, job.inputs[name]
    return [makers[path] for path in paths] if isinstance(paths, list) else makers[paths]
