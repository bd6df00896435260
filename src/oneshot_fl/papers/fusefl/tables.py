"""FuseFL's two tables beside the published numbers, its ablation, and every method's costs."""

from collections.abc import Callable, Mapping, Sequence

import pandas as pd

from oneshot_fl.papers.fusefl import design as paper
from oneshot_fl.papers.fusefl.design import ALPHAS, DESIGN, published
from oneshot_fl.report.appearance import cell_label, method_label, paper_name
from oneshot_fl.report.csvfile import FOOTPRINT, levels
from oneshot_fl.report.study import Studies, summarize, summarize_grid, where
from oneshot_fl.report.table import Block, cell_text, with_prefix
from oneshot_fl.report.targets import Built, add_published, published_block

_DATASETS_PER_BLOCK = 3
COSTS = ["upload_bytes", "download_bytes", "rounds", *FOOTPRINT]


def arm_name(run: Mapping[str, str]) -> str:
    """A method's name, with FuseFL's number of stages."""
    name = paper_name(run["method"])
    if run["method"] != "fusefl" or not run.get("fusefl.stages"):
        return name
    stages = run["fusefl.stages"]
    return f"{name} K = {stages}" + " (no fusion)" * (stages == "1")


def with_arms(runs: pd.DataFrame, name: Callable[[Mapping], str] = arm_name) -> pd.DataFrame:
    return runs.assign(arm=pd.Series(list(map(name, runs.to_dict("records"))), runs.index, object))


def _with_published(
    runs: pd.DataFrame,
    item: str,
    name: Callable[[Mapping], str],
    arms: Sequence[str],
    datasets: list[str],
) -> pd.DataFrame:
    cells = summarize_grid(
        with_arms(runs, name), {"arm": arms, "dataset": datasets, "alpha": ALPHAS}
    )
    keys = ["arm", "dataset", "alpha"]
    numbers = with_arms(published(item), name).set_index(keys)["accuracy"].to_dict()
    add_published(cells, lambda cell: numbers.get(tuple(cell[key] for key in keys), float("nan")))
    return cells


def _blocks(cells: pd.DataFrame) -> list[Block]:
    """The datasets that have a run, a few side by side. The others are named above them."""
    every = levels(cells["dataset"])
    shown = levels(cells.loc[cells["planned"] > 0, "dataset"]) or every
    shown = [name for name in every if name in shown]
    absent = [cell_label({"dataset": name}) for name in every if name not in shown]
    blocks = []
    for start in range(0, len(shown), _DATASETS_PER_BLOCK):
        group = cells[cells["dataset"].isin(shown[start : start + _DATASETS_PER_BLOCK])]
        title = f"Not run: {', '.join(absent)}." if absent and not start else ""
        blocks.append(
            published_block(group, "arm", "dataset", "alpha", title=title, heading="method")
        )
    return blocks


def datasets(studies: Studies) -> Built:
    arms = [arm_name({"method": method}) for method in paper.BASELINES]
    arms += [arm_name({"method": "fusefl", "fusefl.stages": stages}) for stages in paper.STAGES]
    runs = DESIGN.runs(studies["fusefl_datasets"])
    cells = _with_published(runs, "table 2", arm_name, arms, paper.DATASETS)
    return _blocks(cells), cells


def _depth_name(run: Mapping[str, str]) -> str:
    adapter = [f"{run['fusefl.adapter']} adapter"] if run["method"] == "fusefl" else []
    method = paper_name(run["method"])
    return ", ".join([method, cell_label({"model": run["model"]}), *adapter])


def depths(studies: Studies) -> Built:
    arms = levels(with_arms(published("table 3"), _depth_name)["arm"])
    runs = DESIGN.runs(studies["fusefl_depths"])
    cells = _with_published(runs, "table 3", _depth_name, arms, ["cifar10"])
    return _blocks(cells), cells


def ablation(studies: Studies) -> Built:
    runs = where(DESIGN.runs(studies["fusefl_ablation"]), method="fusefl")
    pairing = ["dataset", "alpha", "seed", "fusefl.calibrate"]
    isolated = where(runs, **{"fusefl.stages": "1"})[[*pairing, "accuracy"]]
    runs = runs.merge(isolated, how="left", on=pairing, suffixes=("", "_isolated"))
    runs["gain"] = runs["accuracy"] - runs["accuracy_isolated"]
    grid = {
        "dataset": [],
        "alpha": [],
        "fusefl.stages": ["1"],
        "fusefl.calibrate": ["false", "true"],
    }
    cells, gains = (summarize_grid(runs, grid, value) for value in ("accuracy", "gain"))
    rows = []
    for (dataset, alpha, stages), pair in cells.groupby(list(grid)[:3], sort=False):
        paired = map(cell_text, gains.loc[pair.index].to_dict("records"))
        rows.append(
            [cell_label({"dataset": dataset}), alpha, stages]
            + [cell_text(cell) for cell in pair.to_dict("records")]
            + (["", ""] if stages == "1" else list(paired))
        )
    header = ["dataset", "α", "K", "not calibrated", "calibrated"]
    header += ["gain from fusion, not calibrated", "gain from fusion, calibrated"]
    data = cells.assign(gain_mean=gains["mean"], gain_std=gains["std"])
    return [Block(header, rows, labels=3)], data


def cost_cells(studies: Studies) -> pd.DataFrame:
    """Per dataset, α and method: accuracy, and the mean of each cost. `central` has no α."""
    runs, keys = DESIGN.runs(studies["fusefl_costs"]), ["dataset", "alpha", "method"]
    cells = summarize(runs, keys)
    cells[COSTS] = runs.groupby(keys, sort=False)[COSTS].mean().to_numpy()
    return cells


def costs(studies: Studies) -> Built:
    cells = cost_cells(studies)
    rows = [
        [
            cell_label({key: cell[key] for key in ("dataset", "alpha") if cell[key]}),
            method_label(cell["method"]),
            cell_text(cell),
            *(with_prefix(cell[name], "B") for name in ("upload_bytes", "download_bytes")),
            "" if pd.isna(cell["rounds"]) else f"{cell['rounds']:g}",
            *(with_prefix(cell[name]) for name in FOOTPRINT),
        ]
        for cell in cells.to_dict("records")
    ]
    header = ["data", "method", "accuracy (%)", "upload", "download", "rounds", "parameters"]
    return [Block([*header, "MACs per image", "MACs of training"], rows, labels=2)], cells
