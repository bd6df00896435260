"""The shipped profile against a real Slurm, whose GPUs are dummy devices."""

import os
import re
import shutil
import signal
import subprocess
import tempfile
from collections import Counter
from pathlib import Path

import pytest
import yaml
from checkout import METRICS, Checkout, tiny, wait_for
from pipeline import run_in

from oneshot_fl.cluster.waiting_list import PATIENCE

pytestmark = pytest.mark.slurm

SANDBOX = Path(__file__).with_name("slurm_sandbox.sh")
STRICT = Path(__file__).with_name("strict_cluster")
PROFILE = ("--profile", "profiles/slurm", "--slurm-init-seconds-before-status-checks", "1")
PROFILE += ("--seconds-between-status-checks", "1")


class Slurm:
    def __init__(self, env):
        self.env, self.earlier = env, set()

    def __call__(self, *command):
        return subprocess.run(
            command, env=self.env, capture_output=True, text=True, check=True
        ).stdout

    def records(self):
        """Slurm's own record of each job of this test, in the order of submission."""
        lines = self("scontrol", "--oneliner", "show", "job").splitlines()
        jobs = [dict(re.findall(r"(\S+?)=(\S*)", line)) for line in lines if "Comment=" in line]
        for job in jobs:
            job["rule"] = re.match(r"rule_(\w+?)_wildcards", job["Comment"])[1]
            job["asked"] = f"{job.get('TresPerJob', '')},{job.get('TresPerNode', '')}"
            gpus = re.search(r"gpu(?::[a-z][\w-]*)?:(\d+)", job["asked"])
            job["gpus"] = int(gpus[1]) if gpus else 0
        jobs = [job for job in jobs if job["JobId"] not in self.earlier]
        return sorted(jobs, key=lambda job: int(job["JobId"]))


@pytest.fixture(scope="module")
def sandbox():
    absent = [
        name for name in ("slurmctld", "slurmd", "sbatch", "munged") if not shutil.which(name)
    ]
    if absent or os.geteuid():
        why = f"{', '.join(absent)} not installed" if absent else "the Slurm sandbox needs root"
        (pytest.fail if os.getenv("ONESHOT_FL_REQUIRE_SLURM") else pytest.skip)(why)
    with tempfile.TemporaryDirectory() as lab:  # munge refuses pytest's private folders
        env = os.environ | {"LAB": lab, "SLURM_CONF": f"{lab}/slurm.conf"}
        try:
            subprocess.run([SANDBOX, "start"], env=env, check=True, stdout=subprocess.DEVNULL)
            yield env
        finally:
            subprocess.run([SANDBOX, "stop"], env=env, check=False)


@pytest.fixture
def slurm(sandbox, checkout):
    checkout.env["SLURM_CONF"] = sandbox["SLURM_CONF"]
    slurm = Slurm(sandbox)
    slurm.earlier = {job["JobId"] for job in slurm.records()}
    return slurm


@pytest.fixture
def strict(slurm, checkout):
    """The folder in which the stand-ins of `strict_cluster` keep their notes."""
    notes = checkout.path / "notes"
    notes.mkdir()
    checkout.env["NOTES"] = str(notes)
    checkout.env["PATH"] = f"{STRICT}:{checkout.env['PATH']}"
    paths = [str(STRICT), *filter(None, [checkout.env.get("PYTHONPATH")])]
    checkout.env["PYTHONPATH"] = os.pathsep.join(paths)
    checkout.set_cluster(account="lab")
    return notes


@pytest.fixture
def hidden(slurm, checkout):
    """Hides the default partition from the run. Slurm hides nothing from root, so `nobody` asks."""
    (folder := checkout.path / "bin").mkdir()
    for name in ("squeue", "scontrol"):
        command = f"setpriv --reuid=65534 --regid=65534 --clear-groups {shutil.which(name)}"
        (folder / name).write_text(f'#!/bin/bash\nexec {command} "${{@/--me/--user=root}}"\n')
        (folder / name).chmod(0o755)
    checkout.env["PATH"] = f"{folder}:{checkout.env['PATH']}"
    slurm("scontrol", "update", "PartitionName=batch", "Hidden=YES")
    yield
    slurm("scontrol", "update", "PartitionName=batch", "Hidden=NO")


def test_a_study_on_a_strict_cluster_whose_nodes_fail_equals_a_local_run(
    slurm, strict, checkout, tmp_path_factory
):
    methods = ["average", "nn", "central", "fedavg_oneshot", "fusefl"]
    config = tiny({"studies": {"mine": {"methods": methods}}}, **{"fusefl.stages": 2})
    refusals, frozen = strict / "refusals", strict / "frozen"
    (strict / "full").touch()
    (strict / "freeze").write_text("stage1_client01")
    process = checkout.start(config, *PROFILE)
    wait_for(lambda: refusals.exists() and refusals.read_text().count("Submit") > 5, "refusals")
    (strict / "full").unlink()  # after more of them than a job has attempts
    (checkout.path / "mine.yaml").write_text("studies: [not even valid")
    (checkout.path / "config/config.yaml").write_text("override: {lr: 0.5}")

    def fail_the_node(job):
        node = slurm("squeue", "-h", "-j", job, "-o", "%N").strip()
        wait_for(lambda: slurm("squeue", "-h", "-w", node, "-o", "%i").split() == [job], "others")
        frozen.unlink()
        slurm("scontrol", "update", f"NodeName={node}", "State=DOWN", "Reason=test")

    lost = wait_for(lambda: frozen.exists() and frozen.read_text(), "a group in mid-run")
    assert checkout.stored("stages/*/stage1_client01-*/lock.lease")
    fail_the_node(lost)
    assert wait_for(lambda: frozen.exists() and frozen.read_text(), "a requeue") == lost
    slurm("scontrol", "update", f"JobId={lost}", "Requeue=0")
    (strict / "freeze").unlink()
    fail_the_node(lost)  # and this time Slurm gives it up
    output = checkout.finish(process)
    assert "Report: " in output
    assert output.count("Trying to restart") == 1

    jobs = {job["JobId"]: job for job in slurm.records()}
    assert [jobs[lost][key] for key in ("JobState", "Restarts")] == ["NODE_FAIL", "1"]
    jobs = [job for number, job in jobs.items() if number != lost]
    assert {(job["JobState"], job["NumTasks"]) for job in jobs} == {("COMPLETED", "1")}
    assert Counter((job["rule"], job["gpus"]) for job in jobs) == {
        ("prepare_dataset", 0): 1,
        ("partition_dataset", 0): 2,
        ("run_group", 1): 2,  # the clients; and FuseFL's 4 stages, 2 fusions and 2 summaries
        ("train_global_model", 1): 1,
        ("ensemble_checkpoints", 0): 1,
        ("train_aggregator", 0): 1,
        ("train_aggregator", 1): 1,
        ("combine_models", 1): 1,
        ("finish_fusion", 1): 1,
    }
    for job in jobs:
        if job["rule"] in ("run_group", "train_global_model"):
            assert job["Partition"] in ("h100", "a100")
        if not job["gpus"]:
            assert job["Partition"] == "batch"
    asked = set(refusals.read_text().splitlines()[:6])
    minutes, megabytes = jobs[0]["TimeLimit"][3:5], jobs[0]["MinMemoryNode"][:-1]
    assert asked == {f"QOSMaxSubmitJobPerUserLimit -t {minutes} --mem {megabytes}"}
    assert refusals.read_text().count("Multiple partition") == 1
    assert not (strict / "sacctmgr").exists()
    members = [*checkout.logs("train_client"), *checkout.logs("train_stage")]
    assert [log.count("Finished in") for log in members] == [1] * 6

    local = Checkout(tmp_path_factory.mktemp("local"))
    run_in(local, config)
    assert checkout.metrics() == local.metrics()
    assert checkout.numbers() == local.numbers()


def test_a_wrong_account_stops_the_run_at_the_first_refusal(slurm, strict, checkout):
    checkout.set_cluster(account="typo")
    output = checkout.run(tiny(), *PROFILE, fails=True)
    assert re.search(r"slurm_account typo.*Invalid account.*Set `account` in cluster.yaml", output)
    assert len((strict / "refusals").read_text().splitlines()) == 1


def test_a_submit_limit_with_nothing_queued_stops_the_run(slurm, strict, checkout):
    checkout.set_cluster(account=None)
    output = checkout.run(tiny(), *PROFILE, fails=True)
    assert re.search(r"Error: Slurm refused .*AssocMaxSubmitJobLimit.*set `account`", output)
    assert len((strict / "refusals").read_text().splitlines()) == 1 + PATIENCE["full"]


def test_ctrl_c_cancels_the_runs_jobs_and_no_other(slurm, checkout):
    other = slurm("sbatch", "--parsable", "--hold", "--wrap=true").strip()
    slurm("scontrol", "update", "PartitionName=batch", "State=DOWN")
    try:
        process = checkout.start(tiny(), *PROFILE)
        wait_for(slurm.records, "a queued job")
        process.send_signal(signal.SIGINT)
        checkout.finish(process, fails=True)
        assert slurm("squeue", "-h", "-o", "%i").split() == [other]
    finally:
        slurm("scancel", other)
        slurm("scontrol", "update", "PartitionName=batch", "State=UP")


def test_with_the_fast_nodes_away_only_light_training_starts(slurm, checkout):
    run_in(checkout, tiny({"studies": {"mine": {"methods": ["average"]}}}))
    config = tiny({"studies": {"mine": {"methods": ["nn", "central"]}}})
    slurm("scontrol", "update", "NodeName=h100,a100", "State=DRAIN", "Reason=test")
    try:
        process = checkout.start(config, *PROFILE, targets=[METRICS])
        wait_for(lambda: checkout.stored("aggregators/nn-*/*/result.safetensors"), "nn")
        wait_for(lambda: "train_global_model" in [j["rule"] for j in slurm.records()], "central")
        jobs = {job["rule"]: job for job in slurm.records()}
        assert jobs["train_aggregator"]["NodeList"] == "v100"
        assert jobs["train_global_model"]["JobState"] == "PENDING"
    finally:
        slurm("scontrol", "update", "NodeName=h100,a100", "State=RESUME")
    checkout.finish(process)


def test_interrupted_clients_resume_bit_for_bit(slurm, checkout, tmp_path_factory):
    config = tiny(
        {"save_every_seconds": 1000, "studies": {"mine": {"methods": ["average"]}}},
        clients=4, alpha=100, epochs=80, augment="crop", momentum=0.5, batch_size=8,
    )  # fmt: skip
    run_in(checkout, config, "train_client")
    process = checkout.start(config, *PROFILE, "--until", "train_client")
    frozen = {}  # each client is frozen in mid-run, so that the test need not race it

    def freeze_the_started():
        for folder in checkout.stored("clients/*/client*"):
            log = (
                checkout.path / f"results/logs/train_client/{folder.parent.name}/{folder.name}.log"
            )
            if folder not in frozen and log.exists() and "epoch 1/" in log.read_text():
                frozen[folder] = checkout.process_of(folder)
                frozen[folder].suspend()
        return len(frozen) == 4

    wait_for(freeze_the_started, "four running clients")
    assert checkout.cli("status").split()[-3:] == ["4", "2", "0"]  # running, waiting, failed
    folders = {client.environ()["SLURM_JOB_ID"]: folder for folder, client in frozen.items()}
    first = sorted(slurm.records(), key=lambda job: job["NodeList"])  # two to a node
    preempted, cancelled, killed, timed_out = (job["JobId"] for job in first)

    # Slurm warns only a job's first process, as it does with every signal under proctrack/cgroup.
    slurm("scontrol", "update", f"JobId={killed}", "EndTime=now+59")
    slurm("scontrol", "update", f"JobId={timed_out}", "EndTime=now+1")
    status = Path(f"/proc/{frozen[folders[killed]].pid}/status")
    warned = f"ShdPnd:\t{1 << signal.SIGUSR1 - 1:016x}"
    wait_for(lambda: warned in status.read_text(), "the warning before the time limit")
    frozen[folders[killed]].resume()
    wait_for((folders[killed] / "state.safetensors").exists, "the state that SIGUSR1 asks for")
    frozen[folders[killed]].send_signal(signal.SIGKILL)
    slurm("scancel", cancelled)
    wait_for(lambda: [j["JobState"] for j in slurm.records()].count("COMPLETED") == 3, "retries")
    node = f"--nodelist={first[0]['NodeList']}"
    slurm("sbatch", "--partition=urgent", node, "--exclusive", "--output=/dev/null", "--wrap=true")
    checkout.finish(process)

    jobs = {job["JobId"]: job for job in slurm.records()}
    ended = [jobs[number]["JobState"] for number in (preempted, cancelled, killed, timed_out)]
    assert ended == ["PREEMPTED", "CANCELLED", "FAILED", "TIMEOUT"]
    retries = [job for job in jobs.values() if job["JobState"] == "COMPLETED"]
    assert len(retries) == 4
    assert all(job["TimeLimit"] > first[0]["TimeLimit"] for job in retries)
    assert int(retries[0]["MinMemoryNode"][:-1]) > int(first[0]["MinMemoryNode"][:-1])
    assert ["Resuming from" in log for log in checkout.logs("train_client")] == [True] * 4

    local = Checkout(tmp_path_factory.mktemp("local"))
    run_in(local, config, "ensemble_checkpoints")
    assert checkout.numbers() == local.numbers()


@pytest.mark.parametrize("select_by", ["gres", "constraint"])
def test_packed_clients_take_one_gpu_on_other_kinds_of_cluster(slurm, hidden, checkout, select_by):
    config = tiny(
        {"clients_per_job": 2, "studies": {"mine": {"methods": ["average"]}}}, precision="bf16"
    )
    config["results_dir"] = "Zoë results & more"
    run_in(checkout, config, "train_client")
    gpus = {"v100-32": 7.0, "a100-32": 8.0}
    cluster = {"select_by": select_by, "gpus": gpus, "heavy": [*gpus], "light": [*gpus]}
    cluster["gres"] = "tmpspace:10"
    (checkout.path / "profiles/slurm/cluster.yaml").write_text(yaml.safe_dump(cluster))
    checkout.run(config, *PROFILE, "--until", "train_clients")
    (job,) = slurm.records()
    assert (job["rule"], job["gpus"], job["NumCPUs"]) == ("train_clients", 1, "2")
    assert "tmpspace:10" in job["TresPerNode"]
    assert ("gpu:a100-32:1" in job["TresPerNode"]) == (select_by == "gres")  # which --gres sets
    assert (job["Partition"], job["NodeList"]) == ("batch", "a100")  # bf16 rules the V100 out
    assert len(list(checkout.path.glob("Zoë*/store/clients/*/*/result.safetensors"))) == 2


def test_a_torch_build_that_lacks_a_gpu_stops_the_run_before_any_submission(slurm, checkout):
    checkout.set_cluster(gpus={"h100": 9.0, "a100": 8.0, "v100": 3.0})  # no build has 3.0
    output = checkout.run(tiny({"device": "auto"}), *PROFILE, fails=True)
    assert re.search(r"has no code for these GPUs: .*v100.*make install-cuda", output)
    assert slurm.records() == []
