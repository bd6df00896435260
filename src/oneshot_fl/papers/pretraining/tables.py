"""The five tables of the pre-training report, with ours beside the published numbers."""

import pandas as pd

from oneshot_fl.papers.pretraining import design as paper
from oneshot_fl.papers.pretraining.design import ALPHAS, DESIGN, WEIGHTS, published_mean
from oneshot_fl.report.appearance import axis_label, cell_label, value_label
from oneshot_fl.report.csvfile import levels
from oneshot_fl.report.study import (
    CollectedStudy,
    Studies,
    curve_statistic,
    epochs_to_95,
    summarize_grid,
    where,
)
from oneshot_fl.report.table import Block, cell_text
from oneshot_fl.report.targets import Built, add_published, number, published_block


def model_size(studies: Studies) -> Built:
    small = where(DESIGN.runs(studies["resnet8"]), model="resnet8")
    large = DESIGN.runs(studies["model_size"])
    runs = pd.concat([small, large[large["model"] != "resnet8"]]) if len(small) else large
    runs = where(runs, method="nn", weights="random")
    cells = summarize_grid(runs, {"alpha": ["0.05", "0.1"], "model": ["resnet8", *paper.MODELS]})
    add_published(cells, lambda c: published_mean("table 1", alpha=c["alpha"], model=c["model"]))
    return [published_block(cells, "alpha", "model")], cells


def affinity(studies: Studies) -> Built:
    runs = where(DESIGN.runs(studies["affinity"]), method="nn")
    cells = summarize_grid(runs, {"alpha": ["0.1"], "affinity": paper.AFFINITIES})
    add_published(
        cells,
        lambda c: published_mean("table 2", alpha=c["alpha"], variant=f"affinity {c['affinity']}"),
    )
    return [published_block(cells, "alpha", "affinity")], cells


def ensemble_convergence(studies: Studies) -> Built:
    study = studies["checkpoints"]
    epochs = _epochs(study, "ensemble_accuracy", "table 3")
    runs = DESIGN.runs(study)
    keys = ["alpha", "weights", "method"]
    grid = {"alpha": ALPHAS, "weights": WEIGHTS, "method": ["weighted_average", "nn"]}
    accuracy = summarize_grid(runs, grid | {"checkpoint": paper.CHECKPOINTS})
    rows = [
        [*map(value_label, keys, names), *map(cell_text, row.to_dict("records"))]
        for names, row in accuracy.groupby(keys, sort=False)
    ]
    header = [*map(axis_label, keys)]
    header += [value_label("checkpoint", name) for name in levels(accuracy["checkpoint"])]
    title = "Test accuracy (%) of ensembles of the clients’ locally best and final models."
    blocks = [
        published_block(epochs, "alpha", "weights", digits=1),
        Block(header, rows, len(keys), title),
    ]
    data = pd.concat([epochs.assign(quantity="epochs"), accuracy.assign(quantity="accuracy")])
    return blocks, data[["quantity", *accuracy.columns, "published"]].reset_index(drop=True)


def client_convergence(studies: Studies) -> Built:
    epochs = _epochs(studies["checkpoints"], "client_accuracy", "table 4")
    return [published_block(epochs, "alpha", "weights", digits=1)], epochs


def _epochs(study: CollectedStudy, curve: str, item: str) -> pd.DataFrame:
    runs = where(DESIGN.runs(study), method="weighted_average", checkpoint="final")
    runs = runs.assign(epochs=curve_statistic(study, curve, epochs_to_95).reindex(runs.index))
    cells = summarize_grid(runs, {"alpha": ALPHAS, "weights": WEIGHTS}, "epochs")
    add_published(cells, lambda c: published_mean(item, alpha=c["alpha"], weights=c["weights"]))
    return cells


def seeds(studies: Studies) -> Built:
    runs = where(DESIGN.runs(studies["regularization"]), method="nn")
    # The paper's α, and the run's strongest skew where that is another.
    alphas = levels(["0.05", *levels(runs["alpha"])[:1]])
    runs = runs[runs["alpha"].isin(alphas)]
    grid = {"alpha": alphas, "regularizer": list(paper.REGULARIZERS), "seed": paper.SEEDS}
    cells = summarize_grid(runs, grid)
    add_published(
        cells,
        lambda c: published_mean(
            "table 5",
            alpha=c["alpha"],
            seed=c["seed"],
            variant=paper.REGULARIZERS.get(c["regularizer"], ""),
        ),
    )
    skews = runs.groupby(["alpha", "seed"])["skew"].mean()
    cells["skew"] = [skews.get(key) for key in zip(cells["alpha"], cells["seed"], strict=True)]
    blocks = []
    for alpha in alphas:
        part = where(cells, alpha=alpha)
        block = published_block(part, "regularizer", "seed", title=cell_label({"alpha": alpha}))
        by_seed = where(part, regularizer="base")["skew"]
        block.rows.append(["Skew (%)", "ours", *(number(skew, 1) for skew in by_seed)])
        blocks.append(block)
    return blocks, cells.drop(columns="std").rename(columns={"mean": "accuracy"})
