"""Two ways to run the workflow in a checkout: Snakemake itself, and a quick stand-in for it."""

import os
import signal
import sys
import time
import traceback
from collections import Counter
from contextlib import chdir, suppress
from itertools import count
from pathlib import Path

from checkout import METRICS

from oneshot_fl.config.load import load_config
from oneshot_fl.plan.invocation import Invocation
from oneshot_fl.stages.runner import run_job


def _die_at(operation):
    """Of those that change a folder, with no clean-up, as under SIGKILL."""
    operations = count()

    def hook(event, arguments):
        if event in ("os.rename", "os.link", "os.remove") and next(operations) == operation:
            os._exit(9)

    sys.addaudithook(hook)


def _plan(force=None):
    invocation = Invocation(load_config([Path("config/config.yaml"), Path("mine.yaml")]), None)
    invocation.follow_flags(forced={force} if force else set(), ungrouped=set())
    outdated = set(invocation.outdated_files())
    reports = [job for job in invocation.report_jobs if job.outputs[0] in outdated]
    return invocation, [*invocation.plan.pending(), *reports]


def would_run(checkout, config):
    """The number of jobs per rule that a run would hand to Snakemake."""
    checkout.save(config)
    if checkout.has_own_source:
        return Counter(checkout.python(__file__).split())
    with chdir(checkout.path):
        return Counter(job.rule for job in _plan()[1])


def run_here(force=None, kill=None):
    """Our own part of a run, up to the metrics. It takes over this process's output."""
    invocation, jobs = _plan(force)
    jobs = [job for job in jobs if not job.drawing or job.rule == "collect_metrics"]
    invocation.start((job.rule, job.name) for job in jobs)
    if kill is not None:
        _die_at(kill)
    for job in jobs:
        frozen = invocation.schedule.submissions[job.rule][job.name].job
        run_job(frozen, f"results/logs/{job.rule}/{job.name}.log")
        os.dup2(os.open("console.txt", os.O_WRONLY | os.O_APPEND), 2)


def forked(checkout, force=None, kill=None, touch=False):
    """Our own part of a run, in a new process that has its imports done. Returns if it passed."""
    if touch:
        for path in checkout.path.glob("results/**/*"):
            os.utime(path)
        return True
    if process := os.fork():
        return os.waitpid(process, 0)[1] == 0
    try:
        os.chdir(checkout.path)
        os.dup2(os.open("console.txt", os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 2)
        sys.stdout, sys.stderr = os.fdopen(1, "w"), os.fdopen(2, "w")
        sys.dont_write_bytecode = True
        run_here(force, kill)
        os._exit(0)
    except Exception:
        traceback.print_exc()
        sys.stderr.flush()
    finally:
        os._exit(1)


def snakemake(checkout, force=None, kill=None, touch=False):
    checkout.env["PYTHONDONTWRITEBYTECODE"] = "1"  # a helper may be edited twice in one second
    flags = ["--forcerun", force] * bool(force) + ["--touch"] * touch
    process = checkout.start(checkout.path / "mine.yaml", *flags, targets=[METRICS])
    if kill is not None:
        while process.poll() is None and "rule " not in (checkout.path / "console.txt").read_text():
            time.sleep(0.05)
        time.sleep(kill / 10)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL if kill % 2 else signal.SIGINT)
    return process.wait() == 0


if __name__ == "__main__":
    print(*(job.rule for job in _plan()[1]))
