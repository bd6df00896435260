"""The jobs of one federation, run in this process."""

import numpy as np
import pytest
from pipeline import run_all

from oneshot_fl.errors import UserError
from oneshot_fl.store.results import Result


def test_ensembles_and_curves_follow_from_the_clients_logits(tmp_path):
    study = {"methods": ["weighted_average"], "vary": {"checkpoint": ["final", "best_local"]}}
    plan = run_all(tmp_path, study, epochs=8, checkpoint_every=3, train_size=200, test_size=200)
    dataset, split, *clients = [Result(job.result) for job in plan.jobs()[:4]]
    labels, trained = dataset["train_labels"], split["held"] == 0
    counts = np.array(
        [np.bincount(labels[trained & (split["owners"] == c)], minlength=10) for c in (0, 1)]
    )
    assert counts.sum() < 200 == split["class_counts"].sum()

    def accuracy(name):
        logits = sum(c[name] * n / counts.sum(0) for c, n in zip(clients, counts, strict=True))
        return 100 * (logits.argmax(-1) == dataset["test_labels"]).mean(-1)

    final, best = (Result(row.job.result) for row in plan.studies["mine"].rows)
    assert final["curve/ensemble_accuracy/step"].tolist() == [3, 6, 8]
    np.testing.assert_allclose(final["curve/ensemble_accuracy/value"], accuracy("checkpoints/test"))
    np.testing.assert_allclose(
        final["curve/client_loss/value"], (clients[0]["loss"] + clients[1]["loss"]) / 2
    )
    assert final.info["accuracy"] == pytest.approx(accuracy("checkpoints/test")[-1])
    assert best.info["accuracy"] == pytest.approx(accuracy("best_local/test"))
    assert best.info["accuracy"] != final.info["accuracy"]
    assert final.info["seconds"] > sum(client.info["seconds"] for client in clients)
    assert {"settings", "versions", "device", "code"} <= set(final.info["provenance"])


def test_untrained_aggregators_need_no_hold_out(tmp_path):
    plan = run_all(tmp_path, {"methods": ["average"]}, holdout=0)
    result = Result(plan.jobs()[-1].result)
    assert "curve/client_loss/value" in result.names
    assert "curve/client_accuracy/value" not in result.names


def test_a_job_refuses_code_that_changed_after_the_run_began(tmp_path):
    with pytest.raises(UserError, match="edited after the run began"):
        run_all(
            tmp_path,
            {"methods": ["average"]},
            edit=lambda task: task | {"execution": {"planned_code": "older"}},
        )
