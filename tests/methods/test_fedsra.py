"""FedSRA against its definition, written out sample by sample."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from pipeline import maker, results, run_all

from oneshot_fl.methods.fedsra.simplex import contrastive_loss, simplex
from oneshot_fl.stages.client_files import client_models
from oneshot_fl.stages.federation import open_federation
from oneshot_fl.store.results import Result


@pytest.mark.parametrize("classes", [2, 10, 300])
def test_the_class_vectors_are_a_regular_simplex(classes):
    expected = torch.full((classes, classes), -1 / (classes - 1)).fill_diagonal_(1)
    torch.testing.assert_close(simplex(classes) @ simplex(classes).T, expected)


def test_the_contrastive_loss_skips_samples_that_are_alone_in_their_class():
    features = F.normalize(torch.randn(6, 4, generator=torch.Generator().manual_seed(0)))
    labels, scores = torch.tensor([0, 0, 0, 1, 1, 2]), (features @ features.T / 0.1).exp()
    terms = []
    for i in range(5):
        others = [j for j in range(6) if j != i]
        alike = [j for j in others if labels[j] == labels[i]]
        terms.append(-(scores[i, alike] / scores[i, others].sum()).log().mean())
    torch.testing.assert_close(contrastive_loss(features, labels), torch.stack(terms).mean())
    assert contrastive_loss(features[:1], labels[:1]) == 0


@torch.no_grad()
def expected_predictions(job):
    federation, total = open_federation(job), 0
    for index, model in enumerate(client_models(job, "clients", federation)):
        own = Result(maker(job, "clients")[index].result).under("final/loss/projection.")
        train, test = (
            torch.cat([model.eval().with_features(x)[1] for x in part.in_order()]).numpy()
            @ own["weight"].T
            for part in (federation.training_set(index), federation.test_set())
        )
        total += np.sqrt(len(train)) * (test - train.mean(0)) / train.std(0)
    return (total @ simplex(10).numpy().T).argmax(1)


def test_the_server_sums_features_that_training_samples_standardised(tmp_path):
    settings = {"model": "mlp", "width": 64, "image_size": 16, "train_size": 300, "batch_size": 16}
    plan = run_all(tmp_path, {"methods": ["fedsra"]}, **settings, epochs=8)
    (result,) = results(plan)
    expected = expected_predictions(plan.studies["mine"].rows[0].job)
    np.testing.assert_array_equal(result["predictions"][0], expected)
    assert result.info["accuracy"] > 60
