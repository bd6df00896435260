"""The GPU checks, against stand-ins. tests/gpu has those that need a real one."""

import os
from contextlib import ExitStack

import pytest
import torch
from stand_in import stand_in

from oneshot_fl.errors import UserError
from oneshot_fl.plan.submissions import resolve_device
from oneshot_fl.training.devices import build_runs_on, open_device, start_torch
from oneshot_fl.training.loop import forward
from oneshot_fl.training.machine import least_busy_gpu


@pytest.mark.parametrize(
    ("architectures", "capability", "runs"),
    [
        ("sm_75 sm_80 sm_90 sm_100 compute_120", 7.0, False),
        ("sm_50 sm_70 sm_80 sm_90", 7.0, True),
        ("sm_80", 8.9, True),
        ("sm_86", 8.0, False),
        ("sm_80", 9.0, False),
        ("sm_80 compute_80", 9.0, True),
        ("", 8.0, False),
    ],
)
def test_which_builds_run_on_which_gpus(architectures, capability, runs):
    assert build_runs_on(architectures.split(), capability) == runs


def test_a_job_without_its_gpu_fails(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(UserError, match="needs a GPU"):
        open_device("cuda", "fp32", {})


@pytest.mark.parametrize(
    ("precision", "asked", "message"),
    [
        ("fp32", {"h100": 9.0, "a100": 8.0}, "asked for h100 or a100 but got V100"),
        ("bf16", {}, "no bf16"),
        ("tf32", {}, "no tf32"),
    ],
)
def test_a_job_on_the_wrong_gpu_fails(monkeypatch, precision, asked, message):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "V100")
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: (7, 0))
    with pytest.raises(UserError, match=message):
        open_device("cuda", precision, asked)


def test_only_tf32_on_a_gpu_turns_tf32_on_and_it_keeps_fp32_tensors():
    def switches(device, precision):
        start_torch(device, precision, 1, {})
        return torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32

    with stand_in():
        assert switches("cuda", "tf32") == (True, True)
        ones = torch.full((1, 1), 1 + 2**-10, device="cuda")
        assert forward(lambda x: x @ x.round(), ones, "tf32").item() == 1 + 2**-10
        for others in (("cpu", "tf32"), ("cuda", "bf16"), ("cuda", "fp32")):
            switches("cuda", "tf32")
            assert switches(*others) == (False, False)


def test_jobs_spread_over_a_machines_gpus(tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho GPU-a; echo GPU-b; echo GPU-c\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert resolve_device("auto", None) == "cpu"

    def start_job(stack):
        del os.environ["CUDA_VISIBLE_DEVICES"]
        stack.enter_context(least_busy_gpu())
        return os.environ["CUDA_VISIBLE_DEVICES"]

    with ExitStack() as running:
        assert start_job(running) == "GPU-a"
        with ExitStack() as short:
            assert start_job(short) == "GPU-b"
            assert start_job(running) == "GPU-c"
        assert [start_job(running) for _ in range(3)] == ["GPU-b", "GPU-a", "GPU-b"]
    assert resolve_device("auto", None) == "cuda"
