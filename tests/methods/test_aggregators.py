import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from federations import make_ensemble
from reference import CPU
from torch.nn.functional import cross_entropy

from oneshot_fl.data.seeds import Stream, generator
from oneshot_fl.methods import average, fens, nn, size_weighted, weighted_average
from oneshot_fl.methods.fens import FensSettings
from oneshot_fl.methods.nn import NNSettings
from oneshot_fl.methods.shared.stacking import Stacking
from oneshot_fl.store.resume import Resume
from oneshot_fl.training.exchange import class_shares

ENSEMBLE = make_ensemble()
FEATURES = torch.from_numpy(ENSEMBLE.holdout_logits).permute(1, 0, 2).flatten(1)
LABELS = torch.from_numpy(ENSEMBLE.holdout_labels)


def test_untrained_aggregators_by_hand():
    # Client 0 has 3/4 of the samples: all of class 0, and half of class 1.
    logits = np.array([[[1, 0], [1, 0], [2, 3], [0, 1]], [[0, 2], [0, 1.5], [0, 0], [9, 0]]])
    ensemble = replace(
        ENSEMBLE,
        test_logits=logits,
        test_labels=np.array([0, 0, 0, 1]),
        train_counts=np.array([[20, 10], [0, 10]]),
    )
    assert average.run(ensemble).accuracy == 0  # predicts 1, 1, 1, 0
    assert size_weighted.run(ensemble).accuracy == 50  # 0, 0, 1, 0
    assert weighted_average.run(ensemble).accuracy == 100  # 0 (the first of a tie), 0, 0, 1


def test_a_class_that_no_client_trained_on_is_averaged():
    weights = class_shares(np.array([[3, 0], [1, 0]]))
    assert weights.tolist() == [[0.75, 0.5], [0.25, 0.5]]


def plain_network(hidden):
    network = torch.nn.Sequential(
        torch.nn.Linear(12, hidden), torch.nn.ReLU(), torch.nn.Linear(hidden, 4)
    )
    network.load_state_dict(Stacking(ENSEMBLE, hidden, CPU).network.weights)
    return network


def assert_same(outcome, network):
    for name, value in network.state_dict().items():
        np.testing.assert_allclose(outcome.weights[name], value, atol=2e-5)
    logits = network(torch.from_numpy(ENSEMBLE.test_logits).permute(1, 0, 2).flatten(1))
    assert outcome.accuracy == pytest.approx(
        100 * np.mean(logits.argmax(1).numpy() == ENSEMBLE.test_labels)
    )


def test_nn_equals_torchs_adam():
    network = plain_network(8)
    optimizer = torch.optim.Adam(network.parameters(), lr=0.01)
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)
    for epoch in range(10):
        for batch in torch.from_numpy(
            generator(3, Stream.AGGREGATOR_BATCHES, epoch).permutation(50)
        ).split(16):
            optimizer.zero_grad()
            cross_entropy(network(FEATURES[batch]), LABELS[batch]).backward()
            optimizer.step()
        scheduler.step()
    assert_same(
        nn.run(ENSEMBLE, NNSettings(hidden=8, epochs=10, lr=0.01, lr_decay=0.9), CPU, Resume()),
        network,
    )


def test_fens_equals_fedadam_client_by_client():
    server = plain_network(8)
    first, second = (dict.fromkeys(server.state_dict(), 0) for _ in range(2))
    for round_ in range(10):
        shuffle, change = generator(3, Stream.AGGREGATOR_BATCHES, round_), dict.fromkeys(first, 0)
        for client in range(3):
            own = np.flatnonzero(ENSEMBLE.holdout_owners == client)
            batch, local = shuffle.permutation(own)[:10], copy.deepcopy(server)
            cross_entropy(local(FEATURES[batch]), LABELS[batch]).backward()
            torch.optim.SGD(local.parameters(), lr=0.5).step()
            for name, value in local.state_dict().items():
                change[name] += len(own) / 50 * (value - server.state_dict()[name])
        for name, value in server.state_dict().items():
            first[name] = 0.9 * first[name] + 0.1 * change[name]
            second[name] = 0.99 * second[name] + 0.01 * change[name] ** 2
            value += 0.01 * first[name] / (second[name].sqrt() + 1e-3)
    settings = FensSettings(hidden=8, rounds=10, batch_size=10, lr=0.5, server_lr=0.01)
    outcome = fens.run(ENSEMBLE, settings, CPU, Resume())
    assert_same(outcome, server)
    network_bytes = 4 * sum(p.numel() for p in server.parameters())
    assert outcome.upload_bytes == 3 * (1000 + 10 * network_bytes)
    assert outcome.download_bytes == 3 * (2 * 1000 + 10 * network_bytes)


@pytest.mark.parametrize(
    ("method", "settings"), [(nn, NNSettings(epochs=5)), (fens, FensSettings(rounds=5))]
)
def test_test_labels_choose_nothing(method, settings):
    relabelled = replace(ENSEMBLE, test_labels=ENSEMBLE.test_labels[::-1].copy())
    one, other = (method.run(e, settings, CPU, Resume()) for e in (ENSEMBLE, relabelled))
    np.testing.assert_equal(one.weights, other.weights)
    assert one.accuracy == one.test_curve[1][-1]
