"""FuseFL's two tables, with ours beside the published numbers."""

from collections.abc import Callable, Mapping, Sequence

import pandas as pd

from oneshot_fl.papers.fusefl import design as paper
from oneshot_fl.papers.fusefl.design import ALPHAS, DESIGN, published
from oneshot_fl.report.appearance import cell_label, paper_name
from oneshot_fl.report.csvfile import levels
from oneshot_fl.report.study import Studies, summarize_grid
from oneshot_fl.report.table import Block
from oneshot_fl.report.targets import Built, add_published, published_block

_DATASETS_PER_BLOCK = 3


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
