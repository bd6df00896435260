import copy

import numpy as np
import torch
import torch.nn.functional as F
from federations import make_federation, run_interrupted
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from oneshot_fl.methods.head_first import HeadFirstSettings
from oneshot_fl.methods.head_first.exchanges import both_exchanges, shared_head
from oneshot_fl.methods.heads.statistics import Statistics
from oneshot_fl.store.resume import Resume

SETTINGS = HeadFirstSettings(temperature=20)
PLAIN = {"model": "mlp", "width": 12, "augment": "none", "lr": 0.01, "schedule": "constant"}


def test_it_equals_a_plain_loop_against_the_head_of_scikit_learn(tmp_path):
    federation = make_federation(tmp_path, (30, 50), **PLAIN, epochs=2, batch_size=50)
    outcome = both_exchanges(federation, SETTINGS, Resume(None))

    def features(model, samples):
        x = torch.cat(list(samples.in_order())).flatten(1)
        return F.normalize(model.hidden[1](model.hidden[0](x).relu()).relu())

    start, everyone = federation.starting_model(0), federation.pooled_sample(None)
    head = LinearDiscriminantAnalysis("lsqr", shrinkage=0.05)
    head.fit(features(start, everyone).detach().double(), everyone.labels)
    weight, bias = (torch.tensor(each).float() / 20 for each in (head.coef_, head.intercept_))
    mean = 0
    for client, share in enumerate((30 / 80, 50 / 80)):
        model, samples = copy.deepcopy(start), federation.training_set(client)
        sgd = torch.optim.SGD(model.hidden.parameters(), 0.01)
        for _ in range(2):
            sgd.zero_grad()
            F.cross_entropy(features(model, samples) @ weight.T + bias, samples.labels).backward()
            sgd.step()
        mean += share * (model.hidden[0].weight - start.hidden[0].weight).detach()
    change = outcome.weights["hidden.0.weight"] - start.hidden[0].weight.detach().numpy()
    assert mean.abs().max() > 1e-4
    np.testing.assert_allclose(change, mean, atol=1e-6)
    np.testing.assert_allclose(outcome.weights["fc.weight"], weight - weight.mean(0), atol=1e-4)

    held = sum(len(np.unique(everyone.labels[federation.split["owners"] == c])) for c in (0, 1))
    statistics = 8 * (held * (2 + 12) + 2 * 12 * 13 // 2)
    backbone = 4 * sum(each.numel() for each in start.hidden.parameters())
    assert outcome.upload_bytes == statistics + 2 * backbone
    assert (outcome.download_bytes, outcome.rounds) == (2 * 4 * 10 * 13, 2)


def test_a_resnet_that_is_stopped_again_and_again_ends_the_same(tmp_path):
    federation = make_federation(tmp_path, width=4, epochs=1, norm="batch", optimizer="adam")

    def run(resume):
        return both_exchanges(federation, SETTINGS, resume).weights

    whole, resumed = run(Resume(None)), run_interrupted(run, tmp_path / "state", 3)
    for name, value in whole.items():
        np.testing.assert_array_equal(resumed[name], value)


def test_a_class_that_nobody_holds_has_a_finite_score_and_is_never_predicted():
    labels = np.arange(200) % 4 + 1
    x = 4 * np.eye(8)[labels] + np.random.default_rng(0).normal(size=(200, 8))
    scores = shared_head(Statistics.of([(x, labels)], 5), SETTINGS)(x)
    assert np.isfinite(scores).all()
    assert set(scores.argmax(1)) == {1, 2, 3, 4}
