"""The clients that share a job."""

import os
import re
from pathlib import Path

import pytest
from checkout import ROOT, Checkout, tiny

from oneshot_fl.config.load import parse_config
from oneshot_fl.plan import packs
from oneshot_fl.plan.cluster import load_cluster
from oneshot_fl.plan.plan import Plan
from oneshot_fl.plan.submissions import TOGETHER, WHOLE_GPU, plan_submissions

CLUSTER = load_cluster(ROOT / "profiles/slurm/cluster.yaml")
REPORT = {"dataset": "cifar10", "train_size": None, "test_size": None, "clients": 20}
REPORT |= {"model": "resnet18", "width": 64, "epochs": 500}
LARGE_STEPS = {"stem": "cifar", "batch_size": 128}


@pytest.fixture
def submitted(tmp_path):
    def submitted(chosen=None, device="cuda", cluster=CLUSTER, named=(), **settings):
        config = tiny({"results_dir": tmp_path, "clients_per_job": chosen}, **REPORT | settings)
        plan = Plan(parse_config(config))
        return plan_submissions(plan, cluster, device, Path("scratch"), ungrouped=named)

    return submitted


def sizes(submissions):
    """Each pack's clients, and how many of them train at once."""
    return [(len(each.job), each.job[0]["at_once"]) for each in submissions[TOGETHER].values()]


def limited(**limits):
    return CLUSTER.model_copy(update=limits)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, [(20, 20)]),
        ({"clients": 100}, [(100, 32)]),
        ({"chosen": 10}, [(20, 10)]),
        ({"chosen": 1}, []),
        ({"named": {"train_client"}}, []),
        ({"device": "cpu"}, []),
        ({"device": "cpu", "chosen": 8}, [(8, 8), (8, 8), (4, 8)]),
        (LARGE_STEPS, []),
        (LARGE_STEPS | {"chosen": 10}, [(10, 10), (10, 10)]),
        ({"soup_members": 2}, []),  # whose steps wait for the host
    ],
    ids=str,
)
def test_a_federation_shares_a_gpu_where_its_steps_are_small(submitted, given, expected):
    assert sizes(submitted(**given)) == expected


def test_a_pack_stays_within_the_clusters_limits(submitted):
    (whole,) = submitted()[TOGETHER].values()
    assert whole.seconds / 3600 == pytest.approx(2.5, rel=0.05)  # the report's, one by one
    short = submitted(cluster=limited(max_hours=1))[TOGETHER].values()
    assert [len(each.job) for each in short] == [7, 7, 6]
    assert all(each.seconds <= 3600 for each in short)
    (small,) = submitted(cluster=limited(max_memory_gb=10))[TOGETHER].values()
    assert len(small.job) == 20 and 8500 < small.memory_mb <= 10_000 < whole.memory_mb
    assert sizes(submitted(cluster=limited(max_memory_gb=4))) == []


def test_without_a_cluster_a_pack_takes_a_whole_gpu_and_half_the_memory(submitted, monkeypatch):
    monkeypatch.setattr(packs, "host_memory", lambda: 32e9)
    (pack,) = submitted(cluster=None)[TOGETHER].values()
    resources = pack.resources("pack", 1, None)
    assert resources[WHOLE_GPU] == 1 and 14_500 < resources["mem_mb"] <= 16_000
    assert pack.job[0]["gpu_bytes"] > 12 * 4 * 11e6  # copies of ResNet-18's weights
    (chosen,) = submitted(20, cluster=None)[TOGETHER].values()
    assert (chosen.job[0]["at_once"], chosen.job[0]["gpu_bytes"]) == (20, 0)
    on_cpu = submitted(5, "cpu", None)[TOGETHER].values()
    assert {each.resources("pack", 1, None)[WHOLE_GPU] for each in on_cpu} == {0}


def test_packing_changes_no_name(submitted):
    alone, packed = (submitted(chosen)["train_client"] for chosen in (1, None))
    (pack,) = submitted()[TOGETHER].values()
    assert [*alone] == [*packed] == [member["job"]["name"] for member in pack.job]


@pytest.mark.slow
def test_snakemake_gives_each_gpu_of_a_machine_one_pack_at_a_time(tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho GPU-a\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "GPU-a")  # which no machine has, so the packs fail
    study = {"vary": {"seed": [90, 91]}, "methods": ["average"]}
    config = tiny({"device": "cuda", "clients_per_job": None, "studies": {"mine": study}})
    said = Checkout(tmp_path / "project").run(config, "--keep-going", fails=True)
    assert f"Provided resources: {WHOLE_GPU}=" in said
    events = re.findall(rf"^(localrule|Error in rule) {TOGETHER}:", said, re.MULTILINE)
    assert events[:4] == ["localrule", "Error in rule"] * 2
