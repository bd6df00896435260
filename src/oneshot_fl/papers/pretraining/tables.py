"""The five tables of the pre-training report, with ours beside the published numbers."""

import pandas as pd

from oneshot_fl.papers.pretraining.design import DESIGN, REGULARIZERS, published
from oneshot_fl.report.csvfile import levels
from oneshot_fl.report.published import Built, beside_published
from oneshot_fl.report.study import Studies, curve_statistic, epochs_to_95, where


def _published(item: str) -> pd.DataFrame:
    """In the columns of our runs."""
    table = where(published(), item=item).rename(columns={"value": "accuracy"})
    regularizers = table["variant"].map({theirs: ours for ours, theirs in REGULARIZERS.items()})
    affinities = table["variant"].str.removeprefix("affinity ")
    return table.assign(regularizer=regularizers, affinity=affinities)


def _ensembles(studies: Studies, name: str) -> pd.DataFrame:
    return where(DESIGN.runs(studies[name]), method="nn")


def model_size(studies: Studies) -> Built:
    small, large = (
        where(_ensembles(studies, "resnet8"), model="resnet8"),
        _ensembles(studies, "model_size"),
    )
    runs = pd.concat([small, large[large["model"] != "resnet8"]]) if len(small) else large
    return beside_published(
        where(runs, weights="random"), _published("table 1"), ["alpha"], ["model"]
    )


def affinity(studies: Studies) -> Built:
    runs = _ensembles(studies, "affinity")
    return beside_published(runs, _published("table 2"), ["alpha"], ["affinity"])


def _epochs(studies: Studies, curve: str, item: str) -> Built:
    study = studies["checkpoints"]
    runs = where(DESIGN.runs(study), method="weighted_average", checkpoint="final")
    runs = runs.assign(epochs=curve_statistic(study, curve, epochs_to_95).reindex(runs.index))
    return beside_published(runs, _published(item), ["alpha"], ["weights"], "epochs")


def ensemble_convergence(studies: Studies) -> Built:
    blocks, epochs = _epochs(studies, "ensemble_accuracy", "table 3")
    runs, rows = DESIGN.runs(studies["checkpoints"]), ["alpha", "weights", "method"]
    title = "Test accuracy (%) of ensembles of the clients’ locally best and final models."
    more, accuracy = beside_published(runs, runs[:0], rows, ["checkpoint"], title=title)
    data = pd.concat([epochs.assign(quantity="epochs"), accuracy.assign(quantity="accuracy")])
    return blocks + more, data[["quantity", *accuracy.columns]].reset_index(drop=True)


def seeds(studies: Studies) -> Built:
    """At the paper's α, and at the run's strongest skew where that is another."""
    runs, theirs = _ensembles(studies, "regularization"), _published("table 5")
    runs = runs[runs["alpha"].isin(["0.05", *levels(runs["alpha"])[:1]])]
    blocks, cells = beside_published(runs, theirs, ["alpha", "regularizer"], ["seed"])
    splits = runs.groupby(["alpha", "seed"], as_index=False)["skew"].mean().assign(run_flag="")
    more, _ = beside_published(splits, theirs[:0], ["alpha"], ["seed"], "skew", "Skew (%)")
    cells["skew"] = cells.merge(splits.astype(object), "left", ["alpha", "seed"])["skew"].astype(
        float
    )
    return blocks + more, cells.drop(columns="std").rename(columns={"mean": "accuracy"})


TABLES = {
    "pretraining_table1": model_size,
    "pretraining_table2": affinity,
    "pretraining_table3": ensemble_convergence,
    "pretraining_table4": lambda studies: _epochs(studies, "client_accuracy", "table 4"),
    "pretraining_table5": seeds,
}
