import errno
import os
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
from federations import make_ensemble, make_federation, run_interrupted
from reference import CPU

from oneshot_fl.errors import UserError
from oneshot_fl.methods import central, fedadam, fedavg, fens, nn
from oneshot_fl.methods.fedadam import FedAdamSettings
from oneshot_fl.methods.fens import FensSettings
from oneshot_fl.methods.nn import NNSettings
from oneshot_fl.methods.shared.settings import RoundSettings
from oneshot_fl.store.resume import Resume, Stopped
from oneshot_fl.training.client import train_alone

RUNS = {
    "client": lambda federation, resume: train_alone(federation, 1, resume, lambda *_: None),
    "central": lambda federation, resume: vars(central.run(federation, resume)),
    "fedavg": lambda f, resume: vars(fedavg.run(f, RoundSettings(rounds=2), resume)),
    "fedadam": lambda f, resume: vars(fedadam.run(f, FedAdamSettings(rounds=2), resume)),
    "nn": lambda _, resume: vars(nn.run(make_ensemble(), NNSettings(epochs=7), CPU, resume)),
    "fens": lambda _, resume: vars(fens.run(make_ensemble(), FensSettings(rounds=7), CPU, resume)),
}


@pytest.mark.parametrize("name", RUNS)
def test_a_run_stopped_again_and_again_ends_bit_identical(tmp_path, name):
    settings = {"norm": "batch", "momentum": 0.9, "affinity": 0.1, "weight_decay": 0.01}
    federation = make_federation(tmp_path, epochs=4, checkpoint_every=2, **settings)
    resumed = run_interrupted(lambda resume: RUNS[name](federation, resume), tmp_path / "state", 3)
    np.testing.assert_equal(resumed, RUNS[name](federation, Resume()))


def restored(path):
    value = torch.zeros(100)
    Resume(path).track({"value": value})
    return float(value[-1])


def tracking(path, value, every_seconds=0):
    resume, tensor = Resume(path, every_seconds), torch.zeros(100)
    resume.track({"value": tensor})
    tensor.fill_(value)
    return resume


def test_sigusr1_saves_and_carries_on_and_sigterm_saves_and_stops(tmp_path):
    resume = tracking(tmp_path / "state", 7, every_seconds=1000)
    with resume.handling_signals():
        resume.save_if_due()
        assert not resume.path.exists()
        signal.raise_signal(signal.SIGUSR1)
        resume.save_if_due()
        assert restored(resume.path) == 7
        resume.path.unlink()
        signal.raise_signal(signal.SIGTERM)
        with pytest.raises(Stopped, match="SIGTERM"):
            resume.save_if_due()
    assert restored(resume.path) == 7


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:-1], lambda data: data[:-4] + b"\0\0\x80\x3f"]
)
def test_a_damaged_state_starts_the_job_over(tmp_path, capsys, damage):
    path = tmp_path / "state"
    tracking(path, 7).save_if_due()
    path.write_bytes(damage(path.read_bytes()))
    assert restored(path) == 0
    assert "damaged" in capsys.readouterr().out


def test_a_state_keeps_its_devices_and_is_only_used_with_its_inputs(tmp_path):
    first = Resume(tmp_path / "state", 0, {"split": "a"}, lambda: "A100")
    first.track({"value": torch.ones(100)})
    first.save_if_due()
    assert Resume(first.path, 0, {"split": "a"}, lambda: "H100").devices == ["A100", "H100"]
    assert restored(first.path) == 0


def test_a_full_disk_leaves_the_last_state_whole(tmp_path, monkeypatch):
    tracking(tmp_path / "state", 7).save_if_due()

    def half_write(path, data):
        path.write_text("half")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(Path, "write_bytes", half_write)
    with pytest.raises(UserError, match="is full"):
        tracking(tmp_path / "state", 8).save_if_due()
    assert restored(tmp_path / "state") == 7
    assert [path.name for path in tmp_path.iterdir()] == ["state"]
