"""Jobs that start as forks of one server, each handed over by a script as under Snakemake."""

import json
import os
import signal
import subprocess
import sys
from dataclasses import dataclass

import psutil
import pytest
from checkout import tiny, wait_for

from oneshot_fl.config.load import parse_config
from oneshot_fl.plan.plan import Plan
from oneshot_fl.plan.submissions import plan_submissions
from oneshot_fl.stages.fork_server import ADDRESS, serving
from oneshot_fl.store.results import Result

pytestmark = pytest.mark.slow
SCRIPT = """
import json, sys
from oneshot_fl.stages.fork_server import call
function, arguments, imports = json.loads(sys.argv[1])
call(function, *arguments, shared_imports=imports)
print("in its own process" * ("numpy" in sys.modules))
"""
WORKFLOW = """
import subprocess, sys
from oneshot_fl.stages.fork_server import serving
with serving():
    subprocess.run(sys.argv[1:])
"""


def script(function, *arguments, imports):
    return [sys.executable, "-c", SCRIPT, json.dumps([function, arguments, imports])]


@dataclass
class Ran:
    job: object
    code: int
    printed: str
    log: str


def run_jobs(folder, rates):
    """Trains two clients at each rate. Returns each job's outcome, in order."""
    study = {"methods": ["average"], "vary": {"lr": rates}}
    top = {"results_dir": str(folder), "studies": {"mine": study}}
    plan = Plan(parse_config(tiny(top, model="cnn", image_size=16, augment="crop_flip")))
    submissions = plan_submissions(plan, None, "cpu", plan.root)
    for job in plan.pending():
        if job.rule in ("prepare_dataset", "partition_dataset", "train_client"):
            one, log = submissions[job.rule][job.name], folder / f"logs/{job.name}.log"
            assert one.shared_imports
            words = script(one.function, one.job, str(log), imports=one.shared_imports)
            done = subprocess.run(words, capture_output=True, text=True, timeout=600)
            yield Ran(job, done.returncode, done.stdout, log.read_text())


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """Two clients that diverge, and then two that do not."""
    with serving():
        return list(run_jobs(tmp_path_factory.mktemp("served"), [1e30, 0.01]))


def test_a_failing_job_fails_alone_and_its_log_says_why(served):
    assert [ran.code for ran in served] == [0, 0, 1, 1, 0, 0]
    for ran in served:
        assert ("Training diverged" in ran.log) == bool(ran.code) != ran.job.folder.result.exists()


def test_each_job_writes_to_its_own_log_and_to_no_other(served):
    assert [ran.log.count("Finished in") for ran in served] == [1, 1, 0, 0, 1, 1]
    assert [ran.log.count("epoch 2/2") for ran in served if not ran.code] == [0, 0, 1, 1]
    assert not any(ran.printed or "in its own process" in ran.log for ran in served)


def test_a_fork_gives_the_numbers_of_a_fresh_process(served, tmp_path, monkeypatch):
    monkeypatch.delenv(ADDRESS, raising=False)
    fresh = list(run_jobs(tmp_path, [0.01]))
    for alone, forked in zip(fresh, [ran for ran in served if not ran.code], strict=True):
        assert "in its own process" in alone.log
        files = sorted(alone.job.folder.path.glob("*.safetensors"))
        assert files
        for file in files:
            ours, theirs = Result(forked.job.folder.path / file.name), Result(file)
            assert {n: ours[n].tobytes() for n in ours.names} == {
                n: theirs[n].tobytes() for n in theirs.names
            }


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM], ids=lambda n: n.name)
def test_a_killed_run_leaves_no_server_no_worker_and_no_child_of_one(tmp_path, number):
    job = script("subprocess:call", ["sh", "-c", "touch began; exec sleep 900"], imports=["json"])
    command = [sys.executable, "-c", WORKFLOW, *job]
    with subprocess.Popen(command, cwd=tmp_path, start_new_session=True) as workflow:
        wait_for((tmp_path / "began").exists, "the job")
        family = psutil.Process(workflow.pid).children(recursive=True)
        apart = [one for one in family if os.getpgid(one.pid) != workflow.pid]
        os.killpg(workflow.pid, number)
    assert len(apart) >= 3  # the signal reached neither the server, the worker nor its child
    wait_for(lambda: all(map(is_gone, family)), "the run's processes to end", seconds=60)
