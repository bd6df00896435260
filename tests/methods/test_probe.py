"""The probes, on features whose content is known."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from federations import make_federation, run_interrupted
from fusions import NARROW

from oneshot_fl.methods import probe
from oneshot_fl.methods.probe import ProbeSettings
from oneshot_fl.methods.probe.estimates import CURVES
from oneshot_fl.store.resume import Resume

BLANK, LABEL, IMAGE = 0, 1, 2


@pytest.fixture
def federation(tmp_path):
    """Black and white squares. The first is white for one of two classes; the rest are noise."""
    federation = make_federation(tmp_path, (62, 62), **NARROW, normalize="none")
    draw = np.random.default_rng(0)
    for part in ("train", "test"):
        images, labels = (federation.dataset[f"{part}_{name}"] for name in ("images", "labels"))
        labels[:] = np.arange(len(labels)) % 2
        squares = draw.integers(0, 2, (len(labels), 4, 4, 1))
        squares[:, 0, 0, 0] = labels
        images[:] = 255 * squares.repeat(8, 1).repeat(8, 2)
    return federation


def features(position, x):
    maps = F.avg_pool2d(x, 4)
    if position == LABEL:
        return maps[:, :, :1, :1].expand_as(maps) - 0.5
    return maps - 0.5 if position == IMAGE else torch.zeros_like(maps)


def run(federation, settings, resume):
    return probe.run(features, federation, settings, resume).curves


def test_the_estimates_follow_what_the_features_hold(federation, monkeypatch):
    monkeypatch.setattr("oneshot_fl.methods.probe.estimates.PROBED", (BLANK, LABEL, IMAGE))
    curves = run(federation, ProbeSettings(epochs=5, batch_size=16, lr=0.03), Resume())
    of_input, of_label, separability = (curves[name][1] for name in CURVES)
    bit = math.log(2)
    assert of_input[BLANK] < 0.02
    assert of_input[LABEL] < bit / 16 + 0.02  # one square of the sixteen
    assert 0.7 * bit < of_input[IMAGE] < bit + 0.02
    assert of_label[BLANK] <= 1e-6
    assert 0.9 * bit < of_label[LABEL] <= bit
    assert separability.tolist() == pytest.approx([50, 100, 100])


def test_probes_resume_bit_for_bit(federation, monkeypatch, tmp_path):
    monkeypatch.setattr("oneshot_fl.methods.probe.estimates.PROBED", (LABEL, IMAGE))
    settings = ProbeSettings(epochs=2, linear_epochs=1, batch_size=8, images=16)
    resumed = run_interrupted(lambda resume: run(federation, settings, resume), tmp_path / "s", 6)
    np.testing.assert_equal(resumed, run(federation, settings, Resume()))
