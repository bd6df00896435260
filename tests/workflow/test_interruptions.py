"""Kills, failures and full disks on one machine. Each ends with the uninterrupted run's numbers."""

import os
import signal
import subprocess

import pytest
from checkout import METRICS, Checkout, job_counts, tiny, wait_for
from pipeline import run_in

LONG = tiny(
    {"save_every_seconds": 0.2, "studies": {"mine": {"methods": ["average"]}}},
    alpha=100, epochs=60, augment="crop_flip", momentum=0.5, weight_decay=0.01, norm="batch",
)  # fmt: skip


@pytest.fixture(scope="module")
def uninterrupted(tmp_path_factory):
    checkout = Checkout(tmp_path_factory.mktemp("uninterrupted"))
    run_in(checkout, tiny(LONG, {"save_every_seconds": 1000}))
    return checkout.numbers()


def client_in_mid_run(checkout):
    (state,) = wait_for(lambda: checkout.stored("clients/*/client00-*/state.safetensors"), "a save")
    return state.parent


def test_a_killed_workflow_carries_on_with_the_same_command(checkout, uninterrupted):
    process = checkout.start(LONG, targets=[METRICS])
    client_in_mid_run(checkout)
    os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    assert "Killed without warning" in checkout.cli("status")
    assert "resumes from its saved state" in checkout.cli("plan")
    assert "prepare_dataset" not in job_counts(checkout.run(LONG, targets=[METRICS]))
    assert "Resuming from" in checkout.logs("train_client")[0]
    assert checkout.numbers() == uninterrupted
    assert not checkout.stored("*/*/*/state.safetensors")


def test_a_job_that_outlives_its_workflow_is_not_redone(checkout, uninterrupted):
    process = checkout.start(LONG, targets=[METRICS])
    orphan = checkout.process_of(client_in_mid_run(checkout))
    orphan.suspend()
    process.kill()
    process.wait()
    process = checkout.start(LONG, targets=[METRICS])
    wait_for(lambda: "Waiting." in "".join(checkout.logs("train_client")), "the second attempt")
    second = Checkout(checkout.path / "second")
    shared = tiny(LONG, {"results_dir": str(checkout.path / "results")})
    assert "Another workflow is writing" in second.run(shared, fails=True)
    orphan.resume()
    checkout.finish(process)
    assert "An earlier attempt finished this job" in checkout.logs("train_client")[0]
    assert checkout.numbers() == uninterrupted


def test_one_killed_client_of_a_pack_costs_only_itself(checkout, uninterrupted):
    packed = tiny(LONG, {"clients_per_job": 2})
    process = checkout.start(packed, targets=[METRICS])
    folder = client_in_mid_run(checkout)
    checkout.process_of(folder).kill()
    assert "1 of 2 clients did not finish" in checkout.finish(process, fails=True)
    assert len(checkout.stored("clients/*/*/result.safetensors")) == 1
    assert checkout.jobs(LONG, targets=[METRICS])["train_client"] == 1

    state = folder / "state.safetensors"
    os.truncate(state, state.stat().st_size // 2)
    checkout.run(packed, targets=[METRICS])
    assert "is damaged, so this job starts over" in checkout.logs("train_client")[0]
    assert checkout.numbers() == uninterrupted


def test_a_full_disk_is_named_and_loses_nothing(checkout, uninterrupted):
    results = checkout.path / "results"
    results.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=2m", "tmpfs", results]
    if subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("mounting a small tmpfs needs root")
    try:
        assert "disk or your quota is full" in checkout.run(LONG, targets=[METRICS], fails=True)
        assert not (checkout.path / METRICS).exists()
        subprocess.run(["mount", "-o", "remount,size=200m", results], check=True)
        checkout.run(LONG, targets=[METRICS])
        assert checkout.numbers() == uninterrupted
    finally:
        subprocess.run(["umount", "--lazy", results], check=True)
