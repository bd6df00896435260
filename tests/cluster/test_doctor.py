"""Slurm's commands and the GPU are stand-ins here. The checks and their wiring are real."""

import json
import math
import os
import re
import shutil
from functools import partial
from pathlib import Path

import pytest
import torch
from checkout import tiny
from planning import command, planned, saved
from stand_in import stand_in

from oneshot_fl.cluster import checks, choices, doctor, node_checks
from oneshot_fl.cluster.checkup import PathCheck, check_paths
from oneshot_fl.models.build import LAYOUT_SWITCH
from oneshot_fl.plan.cluster import load_profile
from oneshot_fl.plan.forecast import Forecast
from oneshot_fl.plan.speeds import ALONE, LARGE, TOGETHER, Speeds, speeds_file
from oneshot_fl.stages.cost import START_SECONDS
from oneshot_fl.training import devices, replay, server

pytestmark = pytest.mark.slow

CLUSTER = {"gpus": {"a100": 8.0, "v100": 7.0}, "heavy": ["a100"], "light": ["a100", "v100"]}
PARTITIONS = "cpu* up infinite 200000\na100 up 2-00:00:00 200000\nv100 up 1-00:00:00 200000"
RUN_HERE, SUBMIT, ONES = doctor.run_here, doctor.submit, torch.ones
IMAGES_PER_SECOND = choices.images_per_second


class Lab:
    """Nodes answer in this process, as the GPU that they were asked for."""

    def __init__(self, monkeypatch):
        self.patch, self.capability, self.broken = monkeypatch.setattr, None, {}
        self.nodes = {None: None, "a100": 8.0, "v100": 7.0}
        self.stand_in("sinfo", f"echo '{PARTITIONS}'")
        self.stand_in("scontrol", "echo 'MinJobAge = 300 sec'")
        self.stand_in("sbatch", 'echo "$*" >> submitted; echo "$(wc -l < submitted);lab"')
        self.stand_in("squeue", "")
        self.stand_in("scancel", 'echo "$*" > cancelled')
        self.stand_in("nvidia-smi", "exit 9")
        self.profile()
        saved(Path("config.yaml"), tiny({"device": "auto"}))
        self.patch(doctor, "run_here", node_checks.answer)
        self.patch(doctor, "submit", self.submit)
        self.patch(node_checks, "check_paths", self.check_paths)
        self.patch(choices, "images_per_second", lambda way: 1000)
        self.patch(torch.cuda, "mem_get_info", lambda: (80e9, 80e9))
        self.patch(torch.cuda, "is_available", lambda: bool(self.capability))
        self.patch(torch.cuda, "get_device_name", lambda: f"Card {self.capability}")
        self.patch(torch.cuda, "get_device_capability", lambda: (int(self.capability), 0))
        self.patch(torch, "ones", lambda *size, device: torch.zeros(size))
        self.patch(devices, "build_runs_on", lambda architectures, capability: True)

    def stand_in(self, name, script):
        Path("bin", name).write_text(f"#!/bin/sh\n{script}\n")
        Path("bin", name).chmod(0o755)

    def profile(self, **changes):
        saved(Path("slurm/cluster.yaml"), CLUSTER | changes)
        saved(Path("slurm/config.yaml"), {"latency-wait": 0, "slurm-qos": "short"})

    def submit(self, profile, gpu, words, log):
        number = SUBMIT(profile, gpu, words, log)
        if gpu in self.nodes:
            self.capability = self.nodes[gpu]
            log.touch()
            node_checks.answer(Path(words[-1]))
        return number

    def check_paths(self, device, precision):
        rates = {"graphed client": 1000, "clients together": 4000, "large batch": 500}
        rates = (rates if device == "cuda" else {}) | {"eager": 10}
        return [
            self.broken.get((precision, name))
            or PathCheck(name, 1e-3, 0.1, None, rate * (self.capability or 1))
            for name, rate in rates.items()
        ]


@pytest.fixture
def lab(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("bin", "slurm"):
        Path(name).mkdir()
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return Lab(monkeypatch)


def faults(*words):
    said = command("doctor", *words, fails=True)
    return "\n".join(line for line in said.splitlines() if line.startswith("  fault"))


def test_without_a_gpu_it_says_so_and_checks_the_rest(lab):
    said = command("doctor")
    assert "shows no GPU, so no GPU path is checked" in said
    assert "fp32 eager" in said and "All are at hand" in said
    assert not speeds_file().exists()
    assert "`device` is cuda, but" in faults("--config", "device=cuda")
    said = command("doctor", "--config", "override={dataset: mnist}")
    assert "Not fetched yet: mnist" in said and "--until download_dataset`" in said
    lab.patch(shutil, "disk_usage", lambda path: shutil._ntuple_diskusage(10, 5, 5))
    assert "has 5 bytes free" in faults()


def test_the_checks_run_in_a_process_that_sees_the_doctors_lock(lab):
    lab.patch(doctor, "run_here", RUN_HERE)
    said = command("doctor", "--profile", "slurm", "--config", "device=cpu").split("Slurm")[0]
    assert "ok      locks" in said and f"Version {torch.__version__}." in said


def test_each_kind_of_node_is_measured_and_plan_uses_the_speeds(lab):
    lab.profile(account="lab")
    Path("slurm/config.yaml").write_text("slurm-qos: short")
    said = command("doctor", "--profile", "slurm")
    assert "Faults: 0. Warnings: 0." in said
    assert "bf16 large batch" in said and "neither bf16 nor tf32" in said
    cpu, a100, v100 = (set(line.split()) for line in Path("submitted").read_text().splitlines())
    assert {"--account=lab", "--qos=short"} <= cpu and "--gpus=1" not in cpu
    assert {"--partition=a100", "--gpus=1"} <= a100 and "--partition=v100" in v100

    assert "measured on Card 8.0" in command("plan", "--profile", "slurm")
    unmeasured = command("plan")
    assert "measured on Card" not in unmeasured and "uses the speeds measured there" in unmeasured

    def client_rate(clients_per_job=1, method="average", **settings):
        """The measured model, trained on 100,000 images, should take them at the measured rate."""
        own = {"model": "resnet18", "width": 64, "image_size": 32, "holdout": 0, "test_size": 1}
        config = tiny(**own | {"train_size": 1000, "epochs": 200} | settings)
        config["studies"] = {"mine": {"methods": [method]}}
        jobs = planned(saved(Path("a.yaml"), config)).jobs()
        speeds = Speeds(load_profile(Path("slurm")), clients_per_job)
        client = next(job for job in jobs if job.rule == "train_client")
        return 100_000 / (Forecast([], "cuda", speeds).seconds(client) - START_SECONDS)

    assert client_rate() == pytest.approx(8000, rel=0.01)
    assert [*map(client_rate, (2, 4, 8))] == pytest.approx([16_000, 32_000, 32_000], rel=0.01)
    assert client_rate(None) == pytest.approx(16_000, rel=0.01)  # the federation's two
    assert client_rate(4, soup_members=2) == pytest.approx(80, rel=0.01)
    assert client_rate(4, "fafi") == pytest.approx(80 / 2, rel=0.01)  # of two views
    assert client_rate(stem="cifar", batch_size=128) == pytest.approx(4000, rel=0.01)
    lab.profile(heavy=["a100", "v100"])
    assert client_rate() == pytest.approx(7000, rel=0.01)
    speeds_file().write_text(json.dumps({"x": 1}))
    assert "Delete it" in command("plan", fails=True)


@pytest.mark.parametrize(
    ("select_by", "flags"),
    [
        ("gres", "--partition=a100 --gres=gpu:v100:1,tmpspace:10G"),
        ("constraint", "--constraint=v100 --gpus=1 --gres=tmpspace:10G"),
    ],
)
def test_a_node_is_asked_for_as_the_profile_says(lab, select_by, flags):
    lab.profile(select_by=select_by, gpu_partition="a100", gres="tmpspace:10G")
    command("doctor", "--profile", "slurm")
    assert set(flags.split()) <= set(Path("submitted").read_text().splitlines()[-1].split())


def test_a_path_that_differs_from_the_cpu_is_a_fault_if_the_run_would_take_it(lab):
    lab.stand_in("nvidia-smi", "echo GPU-1")
    lab.capability = 8.0
    lab.broken = {("bf16", "large batch"): PathCheck("large batch", 0.9, 0.8, None, 1e9)}
    assert "warning bf16 large batch: It differs from the CPU by 9.0e-01" in command("doctor")
    assert "1000000000" not in speeds_file().read_text()
    assert "measured on Card 8.0" in command("plan")
    bf16 = ["--config", "override={precision: bf16}"]
    assert "Use `precision: fp32`" in faults(*bf16)
    lab.capability = 7.0
    assert "needs bf16, which this GPU lacks" in faults(*bf16)
    lab.broken = {("fp32", "large batch"): PathCheck("large batch", math.nan, 0.1, "No memory", 0)}
    assert "It failed: No memory" in faults()


def test_a_refused_graph_with_the_right_numbers_is_a_warning(lab):
    lab.stand_in("nvidia-smi", "echo GPU-1")
    lab.capability = 7.0
    refused = partial(PathCheck, ALONE, tolerance=0.1, error=None, refusal="No CUDA graph: why.")
    lab.broken = {("fp32", ALONE): refused(1e-3, images_per_second=123)}
    assert re.search("warning fp32 graphed client: 123 .* No CUDA graph: why", command("doctor"))
    assert "123" in speeds_file().read_text()
    lab.broken = {("fp32", ALONE): refused(0.9, images_per_second=123)}
    assert "differs from the CPU by 9.0e-01" in faults()


def test_faults_of_the_nodes_name_what_to_change(lab):
    lab.nodes["a100"] = 9.0
    lab.nodes["v100"] = None
    found = faults("--profile", "slurm")
    assert "asked for a100 but got Card 9.0" in found and "finds none that it can use" in found
    lab.patch(devices, "build_runs_on", lambda architectures, capability: capability > 7)
    del lab.nodes["a100"]
    lab.profile(heavy=["v100"])
    found = faults("--profile", "slurm", "--config", "override={precision: bf16}")
    assert "no code for these GPUs: v100" in found and "does not share that folder" in found
    assert "no GPU under `heavy`" in found
    assert not speeds_file().exists()


def test_a_node_that_dies_or_misses_locks_and_files_says_so(lab):
    def die(request):
        request.with_suffix(".log").write_text("Segmentation fault\n")

    lab.patch(doctor, "run_here", die)
    assert "stopped early on this node (Segmentation fault)" in faults()
    lab.patch(doctor, "run_here", node_checks.answer)
    lab.patch(node_checks, "is_locked", lambda path: False)
    lab.patch(checks, "own_files", lambda plan: [Path("/scratch/gone")])
    said = command("doctor", fails=True)
    assert "warning locks" in said and "cannot read /scratch/gone" in said


def test_faults_of_slurm_name_what_to_change(lab):
    lab.stand_in("sinfo", "echo 'cpu* down 1-00:00:00 200000\na100 up 4:30:00 64000'")
    lab.stand_in("scontrol", "echo 'MinJobAge               = 60 sec'")
    lab.stand_in("sbatch", "echo 'sbatch: error: Invalid account or account/partition' >&2; exit 1")
    said = command("doctor", "--profile", "slurm", fails=True)
    for advice in ("It is down", "`max_hours: 4.5`", "`max_memory_gb: 64`", "60 seconds after"):
        assert advice in said
    assert "partition v100: Slurm has no such partition" in said and "Set `account`" in said
    lab.stand_in("sinfo", "echo 'Unable to contact slurm controller' >&2; exit 1")
    assert "Unable to contact" in faults("--profile", "slurm")


def test_a_job_that_is_still_queued_is_cancelled_and_no_other(lab):
    del lab.nodes["v100"]
    lab.stand_in("squeue", "echo '3 PENDING PartitionTimeLimit\n44 RUNNING None'")
    found = faults("--profile", "slurm", "--wait", 0)
    assert "still PENDING PartitionTimeLimit" in found and "Lower `max_hours`" in found
    assert Path("cancelled").read_text() == "3\n"
    assert "Card 8.0" in speeds_file().read_text()


def test_the_real_paths_give_the_speeds_that_plan_reads(lab):
    lab.stand_in("nvidia-smi", "echo GPU-1")
    lab.patch(node_checks, "check_paths", partial(check_paths, model="cnn", width=4, timed_steps=1))
    lab.patch(node_checks, "BF16_CAPABILITY", math.inf)  # one precision is enough
    lab.patch(torch, "ones", ONES)
    with stand_in():
        command("doctor")
    ((measured,),) = (gpus.values() for gpus in json.loads(speeds_file().read_text()).values())
    assert {ALONE, TOGETHER, LARGE} <= measured["images_per_second"]["fp32"].keys()


def advice(*words):
    said = command("doctor", *words).splitlines()
    return "\n".join(line for line in said if line.startswith("  warning"))


def test_it_says_where_to_put_each_choice_that_wins(lab, monkeypatch):
    lab.stand_in("nvidia-smi", "echo GPU-1")
    lab.capability = 8.0
    gains = {(LAYOUT_SWITCH, "1"): 1.5, (server.SWITCH, "0"): 2, (replay.SWITCH, "0"): 1.05}

    def rate(way):
        if way.at_once == 20:
            raise torch.OutOfMemoryError("no room")
        factors = (gains.get(switch, 1) for switch in way.switches.items())
        return 1000 * way.at_once * math.prod(factors) * (1 + (way.settings["precision"] != "fp32"))

    lab.patch(choices, "images_per_second", rate)
    saved(
        Path("config.yaml"),
        tiny({"device": "auto", "clients_per_job": None}, clients=20, train_size=800, epochs=50),
    )
    said = command("doctor", "--config", "clients_per_job=20")
    assert "model resnet10" in said and "20 at once: failed (OutOfMemoryError: no room)" in said
    assert "Put `clients_per_job: 10` at the top level of your config" in said
    assert re.findall("`export (.*?)`", said) == [f"{LAYOUT_SWITCH}=1", f"{server.SWITCH}=0"]
    assert "Keep graphs" in said  # against a gain that may be noise
    assert "note    precision: fp32: 4,000 images/s; tf32: 8,000" in said

    monkeypatch.setenv(LAYOUT_SWITCH, "1")
    monkeypatch.setenv(server.SWITCH, "0")
    assert advice("--config", "clients_per_job=10") == ""
    lab.patch(torch.cuda, "mem_get_info", lambda: (4e9, 4e9))
    said = command("doctor")  # 80% of that holds six, of just over 0.5 GB each
    assert re.findall(r"(\d+) at once:", said) == ["1", "4", "6"] and "Keep 6 at once" in said
    assert "None is timed" in command("doctor", "--config", "override={soup_members: 2}")


def test_only_the_gpus_that_train_clients_time_the_costliest_kind(lab):
    study = {"vary": {"batch_size": [64, 8, 32]}}
    saved(Path("config.yaml"), tiny({"device": "auto", "studies": {"mine": study}}, epochs=500))
    a100, v100 = command("doctor", "--profile", "slurm").split("A node with v100")
    assert "batch_size 8," in a100 and "memory layout" in a100 and "memory layout" not in v100


def test_each_way_that_is_timed_is_the_one_that_it_is_called(lab):
    small = {"model": "cnn", "width": 4, "batch_size": 2, "precision": "fp32"}
    trial = checks.Trial(
        settings=small, clients=4, at_once=1, gpu_bytes=1, is_limited=True, steps=1
    )
    seen, convolutions, convolve = [], set(), torch.nn.Conv2d._conv_forward

    def noting(conv, maps, *rest):
        convolutions.add((conv.weight.stride(-1) > 1, conv.groups))
        return convolve(conv, maps, *rest)

    def rate(way):
        graphs.clear(), convolutions.clear()
        found = IMAGES_PER_SECOND(way)
        seen.append((len({graph.stream for graph in graphs}), *max(convolutions)))
        return found

    lab.patch(torch.nn.Conv2d, "_conv_forward", noting)
    lab.patch(torch, "ones", ONES)
    for name, value in {"images_per_second": rate, "ROUNDS": 1, "TEACHER_STEPS": 1}.items():
        lab.patch(choices, name, value)
    lab.patch(choices, "TEACHERS", choices.TEACHERS | small | {"clients": 2})
    with stand_in() as graphs:
        said = [finding.text for finding in choices.time_choices(trial, ["fp32"])]
    assert not any("failed" in text for text in said), said
    assert seen == [  # the streams with a graph, whether it is channels-last, and the most groups
        *[(1, False, 1), (4, False, 1)],
        *[(1, False, 1), (1, True, 1)],
        *[(0, False, 1), (1, False, 1)],
        *[(1, False, 1), (1, False, 2)],
    ]
