"""The executor, between a stand-in for Snakemake and stand-ins for Slurm's commands."""

import ast
import asyncio
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from unittest.mock import MagicMock, Mock

import pytest
import snakemake_executor_plugin_slurm as slurm_plugin
from checkout import ROOT, wait_for
from snakemake.settings.types import RemoteExecutionSettings

import snakemake_executor_plugin_oneshot_slurm as plugin
from oneshot_fl.cluster.waiting_list import PATIENCE
from oneshot_fl.errors import UserError
from oneshot_fl.plan.cluster import cluster_of_run, load_cluster, load_profile

SHIPPED = ROOT / "profiles/slurm"
LIMIT = "echo 'sbatch: error: AssocMaxSubmitJobLimit' >&2; exit 1"
TAKES = 'echo "$*" >> submitted; echo "Welcome. You have 12 hours left."; wc -l < submitted'


class Resources(dict):
    def __getattr__(self, name):
        if name not in self:
            raise AttributeError(name)
        return self[name]


def stand_in(name, script):
    Path("bin", name).write_text(f"#!/bin/sh\n{script}\n")
    Path("bin", name).chmod(0o755)


def job(**resources):
    resources = Resources({"slurm_partition": "gpu"} | resources)
    made = Mock(resources=resources, wildcards=["a"], threads=1, priority=0)
    made.name, made.attempt, made.restart_times = "train", 1, 1
    return made


def look(executor):
    executor.active_jobs = executor.look_at_queue(executor.active_jobs[:])
    return [info.external_jobid for info in executor.active_jobs]


@pytest.fixture
def executor(tmp_path, monkeypatch):
    """Its own thread never wakes, so a test says when it looks at the queue."""
    monkeypatch.chdir(tmp_path)
    Path("bin").mkdir()
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
    for name, script in {"sbatch": TAKES, "scancel": 'echo "$*" >> cancelled'}.items():
        stand_in(name, script)
    for name in ("squeue", "scontrol", "sacct"):
        stand_in(name, "")
    workflow = MagicMock(remote_execution_settings=RemoteExecutionSettings(), workdir_init=".")
    workflow.main_snakefile = "Snakefile"
    workflow.executor_plugin.common_settings.init_seconds_before_status_checks = 10**6
    workflow.executor_settings = slurm_plugin.ExecutorSettings(
        status_command="squeue", delete_logfiles_older_than=0
    )
    made = plugin.Executor(workflow, Mock())
    made.format_job_exec = lambda job: "snakemake"
    previous = signal.signal(signal.SIGTERM, Mock())
    yield made
    signal.signal(signal.SIGTERM, previous)


def test_no_job_is_waited_for_that_slurm_has_lost(executor, capsys):
    states = ["RUNNING None", "PENDING BeginTime", "PENDING launch failed requeued held"]
    states += ["NODE_FAIL NodeDown", "PENDING JobHeldUser", "CANCELLED None"]
    states += ["PENDING PartitionTimeLimit", "COMPLETED None"]
    executor.run_jobs(jobs := [job() for _ in range(10)])
    stand_in("squeue", "exit 1")
    assert len(look(executor)) == 10
    stand_in("squeue", "\n".join(f"echo {n} {state}" for n, state in enumerate(states, 1)))
    stand_in("scontrol", '[ "$3" = 10 ] || { echo "Invalid job id specified" >&2; exit 1; }')
    assert look(executor) == ["1", "2", "5", "7", "10"]
    scheduler = executor.workflow.scheduler
    failed = [jobs.index(call.args[0]) + 1 for call in scheduler.error_callback.call_args_list]
    assert failed == [3, 4, 6, 9]
    scheduler.finish_callback.assert_called_once_with(jobs[7])
    assert Path("cancelled").read_text().split() == ["3", "4"]
    assert "PartitionTimeLimit. Lower `max_hours`" in capsys.readouterr().err


def test_the_accounts_say_how_a_forgotten_job_ended(executor):
    executor.workflow.executor_settings.status_command = "sacct"
    executor.run_jobs([finished := job()])
    stand_in("scontrol", 'echo "Invalid job id specified" >&2; exit 1')
    stand_in("sacct", "echo COMPLETED")
    assert look(executor) == []
    executor.workflow.scheduler.finish_callback.assert_called_once_with(finished)


def test_an_account_that_may_submit_nothing_stops_the_run(executor, capsys):
    stand_in("sbatch", LIMIT)
    executor.run_jobs([job()])
    stand_in("squeue", "echo 77 RUNNING None")  # another job of the user's may fill the queue
    for _ in range(PATIENCE["full"] + 1):
        look(executor)
    executor.workflow.scheduler.exit_gracefully.assert_not_called()
    executor.own_job = "77"  # but not the one that the run itself is in
    for _ in range(PATIENCE["full"]):
        look(executor)
    executor.workflow.scheduler.exit_gracefully.assert_called_once()
    assert "Error: Slurm refused train" in capsys.readouterr().err


def test_a_job_that_is_too_long_is_not_sent_again_by_its_retry(executor):
    stand_in("sbatch", "echo >> submitted; echo 'Requested time limit is invalid' >&2; exit 1")
    executor.run_jobs([long := job()])
    look(executor)
    long.attempt = 2
    executor.run_jobs([long])
    assert Path("submitted").read_text() == "\n"
    assert executor.workflow.scheduler.error_callback.call_count == 2
    assert "Lower `max_hours`" in long.log_error.call_args.args[0]
    executor.workflow.scheduler.exit_gracefully.assert_not_called()


def test_after_sigterm_no_waiting_job_is_submitted(executor):
    snakemakes_handler = signal.getsignal(signal.SIGTERM)
    stand_in("sbatch", LIMIT)
    executor.run_jobs([waiting := job()])
    signal.raise_signal(signal.SIGTERM)
    snakemakes_handler.assert_called_once()
    stand_in("sbatch", TAKES)
    assert look(executor) == []
    executor.workflow.scheduler.error_callback.assert_called_once_with(waiting)
    assert not Path("submitted").exists()


def test_an_error_in_offering_a_waiting_job_reaches_snakemake(executor):
    async def check():
        return [info async for info in executor.check_active_jobs([])]

    stand_in("sbatch", LIMIT)
    executor.run_jobs([job()])
    executor.format_job_exec = Mock(side_effect=OSError(122, "Disk quota exceeded"))
    with pytest.raises(OSError, match="quota"):
        asyncio.run(check())


def test_states_are_still_checked_after_a_slow_start(executor, monkeypatch):
    workflow = executor.workflow
    workflow.executor_plugin.common_settings.init_seconds_before_status_checks = 0
    monkeypatch.setattr(plugin.Executor, "__post_init__", lambda _: time.sleep(0.3))
    slow = plugin.Executor(workflow, Mock())
    slow.wait = False
    assert slow.wait_thread.is_alive()
    workflow.scheduler.executor_error_callback.assert_not_called()


@pytest.mark.parametrize(
    ("resources", "options"),
    [
        ({"gpu": 1}, ["--gpus=1"]),
        ({"gpu": 1, "gpu_model": "v100-32"}, ["--gres=gpu:v100-32:1"]),
        ({"gpu": 1, "gpu_model": "a100", "gres": "disk:10G"}, ["--gres=gpu:a100:1,disk:10G"]),
        ({"gpu": 1, "gres": "disk:10G,mps:5"}, ["--gpus=1", "--gres=disk:10G,mps:5"]),
        ({"gpu": 1, "gres": "gpu:l40s:1,disk:1"}, ["--gres=gpu:l40s:1,disk:1"]),
        ({"gpu": 0, "gres": "disk:10G"}, ["--gres=disk:10G"]),
    ],
)
def test_generic_resources_go_in_one_option(executor, resources, options):
    executor.run_jobs([job(**resources)])
    assert [w for w in Path("submitted").read_text().split() if w.startswith("--g")] == options


SCRIPT = """
import pathlib, signal, sys, time
def save(number, _):
    time.sleep(0.3)
    pathlib.Path(signal.Signals(number).name).touch()
    if number == signal.SIGTERM:
        sys.exit(1)
for number in (signal.SIGUSR1, signal.SIGTERM):
    signal.signal(number, save)
pathlib.Path("started").touch()
time.sleep(60)
"""


def test_a_signal_to_the_jobs_first_process_alone_reaches_the_script(tmp_path):
    """That is how `proctrack/cgroup` sends it. The script's shell dies before it has saved."""
    (tmp_path / "script.py").write_text(SCRIPT)
    command = [sys.executable, plugin.RELAY, f"'{sys.executable}' script.py; true"]
    with subprocess.Popen(command, cwd=tmp_path) as relay:
        wait_for((tmp_path / "started").exists, "the script", 60)
        relay.send_signal(signal.SIGUSR1)
        wait_for((tmp_path / "SIGUSR1").exists, "the warning", 60)
        assert relay.poll() is None
        relay.terminate()
        assert relay.wait() != 0
    assert (tmp_path / "SIGTERM").exists()


def test_it_takes_the_slurm_plugins_flags(monkeypatch):
    words = ["snakemake", "--profile", str(SHIPPED), "--slurm-qos", "short"]
    monkeypatch.setattr(sys, "argv", words)
    settings = plugin.ExecutorSettings()
    assert (settings.qos, settings.requeue, settings.status_command) == ("short", True, "squeue")


def test_a_run_that_would_go_unprotected_stops_with_the_fix(tmp_path):
    (tmp_path / "config.yaml").write_text("jobs: 200\nexecutor: slurm  # mine\n")
    (tmp_path / "cluster.yaml").write_text((SHIPPED / "cluster.yaml").read_text())
    for start in (
        lambda: cluster_of_run(["--profile", str(tmp_path)]),
        lambda: cluster_of_run(["--profile", str(tmp_path / "config.yaml")]),
        lambda: cluster_of_run(["--profile", str(SHIPPED), "-e", "slurm"]),
        lambda: load_profile(tmp_path),
    ):
        with pytest.raises(UserError, match=r"executor:? oneshot-slurm"):
            start()
    with pytest.raises(UserError, match="absolute path"):
        cluster_of_run(["--profile", "left/behind", "--directory", "elsewhere"])
    assert cluster_of_run(["--profile", str(tmp_path), "--executor", "oneshot-slurm"]).heavy


def test_gres_may_not_give_every_job_a_gpu(tmp_path):
    path = tmp_path / "cluster.yaml"
    path.write_text("{gpus: {a: 8}, heavy: [a], light: [a], gres: 'disk:1,gpu:a:1'}")
    with pytest.raises(UserError, match="select_by: gres"):
        load_cluster(path)


def test_it_uses_no_private_name_and_imports_no_checkout_as_snakemake_starts():
    tree = ast.parse(Path(plugin.__file__).read_text())
    names = {getattr(n, key, None) or "" for n in ast.walk(tree) for key in ("attr", "name")}
    assert not {name for name in names if name.startswith("_") and not name.endswith("__")}
    imported = [node.module for node in tree.body if isinstance(node, ast.ImportFrom)]
    assert not [name for name in imported if name.startswith("oneshot_fl")]
