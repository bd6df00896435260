import copy

import numpy as np
import pytest
import torch
from federations import make_federation
from reference import DoubleImages, plain_epoch, stock_resnet

from oneshot_fl.methods import central, fedadam, fedavg
from oneshot_fl.methods.fedadam import FedAdamSettings
from oneshot_fl.methods.shared.settings import RoundSettings
from oneshot_fl.models.build import build_model
from oneshot_fl.models.live_taps import full_weights
from oneshot_fl.store.resume import Resume

pytestmark = pytest.mark.slow

SIZES = (4, 6)


@pytest.fixture
def in_float64(monkeypatch):
    monkeypatch.setattr("oneshot_fl.training.federation.Images", DoubleImages)
    monkeypatch.setattr("oneshot_fl.models.build.build_model", lambda *a: build_model(*a).double())


def plain_rounds(federation, rounds, local_epochs, adam):
    """Algorithm 2 of Reddi et al. (2021), on torchvision's model."""
    values = federation.settings
    server = stock_resnet("resnet10", values["norm"]).double()
    server.load_state_dict(full_weights(federation.trainer().model))
    first, second = ({name: 0 for name, _ in server.named_parameters()} for _ in range(2))
    for round_ in range(rounds):
        uploads = []
        for client, size in enumerate(SIZES):
            local = copy.deepcopy(server)
            optimizer = torch.optim.SGD(
                local.parameters(), 0.001, values["momentum"], weight_decay=values["weight_decay"]
            )
            for epoch in range(round_ * local_epochs, (round_ + 1) * local_epochs):
                order = federation.batch_order(client, epoch)
                plain_epoch(
                    local,
                    optimizer,
                    federation.training_set(client).shuffled([size], "crop_flip", order),
                )
            uploads.append(local.state_dict())
        for name, value in server.state_dict().items():
            if value.is_floating_point():
                change = 0.4 * uploads[0][name] + 0.6 * uploads[1][name] - value
                if adam and name in first:
                    first[name] = 0.9 * first[name] + 0.1 * change
                    second[name] = 0.99 * second[name] + 0.01 * change**2
                    change = 0.01 * first[name] / (second[name].sqrt() + 1e-3)
                value += change
    return {name: value for name, value in server.state_dict().items() if value.is_floating_point()}


@pytest.mark.parametrize(
    ("method", "values"),
    [
        (fedavg, {"norm": "batch", "weight_decay": 0.1, "momentum": 0.5}),
        (fedadam, {"norm": "batch"}),
        (fedadam, {"norm": "group", "weight_decay": 0.1}),
    ],
    ids=["fedavg", "fedadam", "fedadam with decay"],
)
def test_rounds_equal_the_plain_algorithm(tmp_path, in_float64, method, values):
    federation = make_federation(
        tmp_path, SIZES, model="resnet10", width=64, batch_size=8, **values
    )
    kind = FedAdamSettings if method is fedadam else RoundSettings
    outcome = method.run(federation, kind(rounds=2, local_epochs=2, lr=0.001), Resume())
    expected = plain_rounds(federation, 2, 2, adam=method is fedadam)
    ours = {name: torch.from_numpy(outcome.weights[name]) for name in expected}
    torch.testing.assert_close(ours, expected, rtol=0, atol=1e-8)
    each_way = 2 * 2 * 4 * sum(value.numel() for value in expected.values())
    assert (outcome.upload_bytes, outcome.download_bytes, outcome.rounds) == (each_way, each_way, 2)


def test_fedavg_with_one_client_equals_central_training(tmp_path):
    federation = make_federation(
        tmp_path, (21,), epochs=6, lr=0.01, norm="batch", weight_decay=0.01
    )
    rounds = fedavg.run(federation, RoundSettings(rounds=3, schedule="cosine"), Resume())
    alone = central.run(federation, Resume())
    np.testing.assert_equal(rounds.weights, alone.weights)
    assert rounds.accuracy == alone.accuracy
