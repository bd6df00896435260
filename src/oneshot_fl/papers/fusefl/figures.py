"""FuseFL's probes, the spurious-feature study, and accuracy against bytes."""

from collections.abc import Mapping
from itertools import product

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, NullFormatter

from oneshot_fl.methods.probe import PROBED
from oneshot_fl.papers.fusefl.design import DESIGN
from oneshot_fl.papers.fusefl.tables import arm_name, cost_cells, with_arms
from oneshot_fl.report import marks, style
from oneshot_fl.report.appearance import cell_label, paper_name
from oneshot_fl.report.csvfile import levels
from oneshot_fl.report.study import Studies, curve_points, summarize, summarize_grid, where

_PROBES = {
    "input_information": "Estimated I(H;X)\n(nats per pixel)",
    "label_information": "Estimated I(H;Y)\n(nats)",
    "separability": "Linear probe’s\naccuracy (%)",
}


def _arm_looks(arms: list[str]) -> dict[str, style.Look]:
    known = {paper_name(name): look for name, look in style.method_looks().items()}
    known |= {
        "FuseFL K = 1 (no fusion)": style.Look(style.RED, "v"),
        "FuseFL K = 2": style.Look(style.GREEN, "^"),
        "FuseFL K = 4": known["FuseFL"],
        "FuseFL K = 8": style.Look(style.INDIGO, "P"),
    }
    return style.looks("arm", arms, known)


def _tasks(runs: pd.DataFrame) -> list[dict[str, str]]:
    """Each dataset and α of the runs; with no run, the paper's own."""
    pairs = product(levels(runs["dataset"]) or ["cifar10"], levels(runs["alpha"]) or ["0.1"])
    return [{"dataset": dataset, "alpha": alpha} for dataset, alpha in pairs]


def _probed_name(run: Mapping[str, str]) -> str:
    return arm_name({**run, "method": "isolated" if run["probe.of"] == "isolated" else "fusefl"})


def probes(figure: Figure, studies: Studies) -> pd.DataFrame:
    study = studies["fusefl_probes"]
    runs = with_arms(where(DESIGN.runs(study), method="probe"), _probed_name)
    keys, tasks = ["dataset", "alpha", "arm", "step"], _tasks(runs)
    curves = {name: summarize(curve_points(study, runs, name), keys, "value") for name in _PROBES}
    looks = _arm_looks(levels(["Isolated", *runs["arm"]]))
    axes = style.panels(figure, len(tasks) * len(_PROBES), len(_PROBES), 2.1, sharex=True)
    for ax, (task, name) in zip(axes, product(tasks, _PROBES), strict=True):
        marks.draw_curves(ax, where(curves[name], **task), "arm", looks)
        ax.set(xlabel="After unit", ylabel=_PROBES[name], xticks=PROBED, title=cell_label(task))
    points = pd.concat([part.assign(quantity=name) for name, part in curves.items()])
    marks.add_legend(figure, "arm", looks, points.iloc[:0])  # the panels name what they lack
    return points.rename(columns={"step": "unit"})


def spurious(figure: Figure, studies: Studies) -> pd.DataFrame:
    runs = with_arms(DESIGN.runs(studies["fusefl_spurious"]))
    tasks = _tasks(runs)
    grid = {key: levels(task[key] for task in tasks) for key in ("dataset", "alpha")}
    cells = summarize_grid(
        runs, grid | {"arm": ["Isolated", "Ensemble"], "spurious_clients": ["0"]}
    )
    looks, columns = _arm_looks(levels(cells["arm"])), min(len(tasks), 2)
    width = style.WIDTH if columns > 1 else 5
    axes = style.panels(figure, len(tasks), columns, 2.6, width=width, sharey=True)
    counts = levels(cells["spurious_clients"])
    for ax, task in zip(axes, tasks, strict=True):
        marks.draw_dots(ax, where(cells, **task), "spurious_clients", counts, "arm", looks)
        ax.set(title=cell_label(task), xlabel="Clients with stamped images")
    marks.label_rows(axes, cells, "Accuracy on clean images (%)")
    marks.add_legend(figure, "arm", looks, cells)
    return cells


def bytes_sent(figure: Figure, studies: Studies) -> pd.DataFrame:
    cells = cost_cells(studies)
    cells["total_bytes"] = cells["upload_bytes"] + cells["download_bytes"]
    sending = cells[cells["upload_bytes"] > 0]  # a logarithmic axis has no place for the others
    tasks, looks = _tasks(cells), style.looks("method", levels(sending["method"]))
    axes = style.panels(figure, 2 * len(tasks), 2, 2.9, sharey="row")
    panels = {"upload_bytes": "Uploaded", "total_bytes": "Uploaded and downloaded"}
    for ax, (task, column) in zip(axes, product(tasks, panels), strict=True):
        own = where(sending, dataset=task["dataset"])
        for cell in own[own["alpha"].isin([task["alpha"], ""])].to_dict("records"):
            marks.draw_dot(ax, cell[column], cell, looks[cell["method"]])
        ax.set(title=cell_label(task), xlabel=f"{panels[column]}, all clients")
        if len(own):
            ax.set(xscale="log", xlim=(own[column].min() / 4, own[column].max() * 4))
            ax.xaxis.set(major_formatter=EngFormatter("B"), minor_formatter=NullFormatter())
        ax.grid()
    marks.label_rows(axes, cells)
    marks.add_legend(figure, "method", looks, sending)
    return cells
