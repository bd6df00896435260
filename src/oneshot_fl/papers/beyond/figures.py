"""The figures of `beyond.yaml` and `privacy.yaml`. No paper has numbers to compare them with."""

from functools import partial
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, NullFormatter

from oneshot_fl.report import marks, style
from oneshot_fl.report.appearance import cell_label, method_label
from oneshot_fl.report.csvfile import levels
from oneshot_fl.report.design import ExtraAxisError
from oneshot_fl.report.study import CollectedStudy, Studies, summarize, where
from oneshot_fl.report.targets import FigureTarget

_COSTS = {"total_bytes": ("Bytes sent", "B"), "training_macs": ("Clients’ multiply-adds", "")}


def _runs(study: CollectedStudy, *axes: str) -> pd.DataFrame:
    """The study's runs, if these axes and the method are all that tell them apart."""
    if extra := [factor for factor in study.factors if factor not in (*axes, "method")]:
        raise ExtraAxisError(
            f"Study {study.name} also varies {' and '.join(extra)}, and a mean over that would "
            f"mislead. {study.name}/summary.md has every cell."
        )
    if absent := [axis for axis in axes if axis not in study.runs]:
        raise ExtraAxisError(f"Study {study.name} does not vary {absent[0]}.")
    return study.runs


def _log_axis(ax: Axes, values: pd.Series, label: str, unit: str) -> None:
    ax.set_xlabel(label)
    ax.grid()
    if (values > 0).any():
        ax.set(xscale="log", xlim=(values[values > 0].min() / 3, values.max() * 3))
        ax.xaxis.set(major_formatter=EngFormatter(unit), minor_formatter=NullFormatter())
        ax.locator_params(axis="x", numticks=5)


def against_base(
    figure: Figure, studies: Studies, *, study: str, axis: str, base: str
) -> pd.DataFrame:
    """Above, each arm's accuracy. Below, its change from the base run of the same seed."""
    runs, pairing = _runs(studies[study], axis, "alpha"), ["alpha", "method", "seed"]
    bases = runs.loc[runs[axis] == base, [*pairing, "accuracy"]]
    runs = runs.merge(bases, "left", pairing, suffixes=("", "_base"))
    runs["change"] = runs["accuracy"] - runs["accuracy_base"]
    keys, arms = ["alpha", axis, "method"], list(dict.fromkeys([base, *runs[axis]]))
    cells = {
        "accuracy": summarize(runs, keys),
        "change": summarize(runs[runs[axis] != base], keys, "change"),
    }
    alphas, looks = levels(runs["alpha"]) or [""], style.looks("method", levels(runs["method"]))
    width = style.WIDTH if len(alphas) > 1 else 4.6
    shared: dict[str, Any] = {"sharex": True, "sharey": "row", "paired": True}
    axes = style.panels(figure, 2 * len(alphas), len(alphas), 1.8, width=width, **shared)
    above, below = axes[: len(alphas)], axes[len(alphas) :]
    for alpha, upper, lower in zip(alphas, above, below, strict=True):
        marks.draw_dots(upper, where(cells["accuracy"], alpha=alpha), axis, arms, "method", looks)
        upper.set(title=cell_label({"alpha": alpha}), xlabel="")
        lower.axhline(0, color=style.MUTED, linewidth=0.7)
        marks.draw_dots(lower, where(cells["change"], alpha=alpha), axis, arms, "method", looks)
    marks.label_rows(above, cells["accuracy"])
    marks.label_rows(below, cells["change"], "Paired change (points)")
    marks.add_legend(figure, "method", looks, cells["accuracy"])
    return pd.concat([part.assign(quantity=name) for name, part in cells.items()])


def families(figure: Figure, studies: Studies) -> pd.DataFrame:
    runs, keys = _runs(studies["families"], "alpha"), ["alpha", "method"]
    runs = runs.assign(total_bytes=runs["upload_bytes"] + runs["download_bytes"])
    cells, costs = summarize(runs, keys), [*_COSTS, "upload_bytes", "rounds"]
    cells[costs] = runs.groupby(keys, sort=False)[costs].mean().to_numpy()
    alphas, looks = levels(runs["alpha"]) or [""], style.looks("method", levels(runs["method"]))
    axes = style.panels(figure, 3, 3, 2.9, sharey=True, width_ratios=[1.6, 1, 1])
    marks.draw_dots(axes[0], cells, "alpha", alphas, "method", looks, joined=True)
    most_skewed = cells[cells["alpha"].isin([alphas[0], ""])]
    for ax, (cost, (label, unit)) in zip(axes[1:], _COSTS.items(), strict=True):
        for cell in most_skewed[most_skewed[cost] > 0].to_dict("records"):
            marks.draw_dot(ax, cell[cost], cell, looks[cell["method"]])
        _log_axis(ax, most_skewed[cost], label, unit)
        ax.set_title(cell_label({"alpha": alphas[0]}))
    marks.label_rows(axes, cells)
    marks.add_legend(figure, "method", looks, cells)
    return cells


def heads(figure: Figure, studies: Studies) -> pd.DataFrame:
    runs, keys = _runs(studies["head_features"], "features"), ["features", "method"]
    cells, more = summarize(runs, keys), ["upload_bytes", "holdout_score"]
    cells[more] = runs.groupby(keys, sort=False)[more].mean().to_numpy()
    methods = levels(cells["method"]) or [""]
    looks = style.looks("features", levels(cells["features"]))
    axes = style.panels(figure, len(methods), len(methods), 2.4, sharey=True)
    for ax, method in zip(axes, methods, strict=True):
        for cell in where(cells, method=method).dropna(subset="upload_bytes").to_dict("records"):
            marks.draw_dot(ax, cell["upload_bytes"], cell, looks[cell["features"]])
        _log_axis(ax, cells["upload_bytes"], "Uploaded, all clients", "B")
        ax.set_title(method_label(method))
    marks.label_rows(axes, cells)
    marks.add_legend(figure, "features", looks, cells)
    return cells


def privacy(figure: Figure, studies: Studies) -> pd.DataFrame:
    epsilon, study = "gaussian_head.epsilon", studies["privacy"]
    keys = ["backbone"] * ("backbone" in study.runs) + ["clients", epsilon]
    cells = summarize(_runs(study, *keys), [*keys, "method"])
    panels = [*cells.groupby([*keys[:-2], "method"], sort=False)] or [(("",), cells)]
    looks = style.looks("clients", levels(cells["clients"]))
    width = style.WIDTH if len(panels) > 1 else 4.6
    axes = style.panels(figure, len(panels), min(len(panels), 2), 2.6, width=width, sharey=True)
    order = sorted(levels(cells[epsilon]), key=lambda value: float(value.replace("unset", "inf")))
    for ax, (names, own) in zip(axes, panels, strict=True):
        marks.draw_dots(ax, own, epsilon, order, "clients", looks, joined=True)
        marks.label_ticks(ax, [value.replace("unset", "no noise") for value in order])
        ax.set(xlabel="ε of each client’s upload", title=method_label(names[0]))
    marks.label_rows(axes, cells)
    marks.add_legend(figure, "clients", looks, cells)
    return cells


def _future_work(label: str, caption: str, study: str, axis: str, base: str) -> FigureTarget:
    draw = partial(against_base, study=study, axis=axis, base=base)
    return FigureTarget(label, f"{caption} Changes are from “{base}”, by seed.", draw)


FIGURES = {
    "beyond_fig_families": FigureTarget(
        "Which method when",
        "Accuracy against skew, and against cost under the strongest skew. Each method has its "
        "own recipe, and only the head starts from ImageNet. A dashed line does not depend on α.",
        families,
    ),
    "beyond_fig_heads": FigureTarget(
        "Closed-form heads",
        "What richer features gain, and what they cost to upload.",
        heads,
    ),
    "beyond_fig_privacy": FigureTarget(
        "Private heads",
        "Accuracy against ε and the number of clients, each of which adds its own noise.",
        privacy,
    ),
    "beyond_fig_soups": _future_work(
        "Soups", "The diversity term together with affinity.", "soups", "soup", "base"
    ),
    "beyond_fig_pretraining": _future_work(
        "Pre-training with GroupNorm",
        "Starting weights whose norms are kept, against ones whose norms are reset.",
        "own_pretraining",
        "weights",
        "random",
    ),
    "beyond_fig_checkpoints": _future_work(
        "Learned checkpoints",
        "Which checkpoint each client uploads.",
        "learned_checkpoints",
        "checkpoint",
        "final",
    ),
    "beyond_fig_regularizers": _future_work(
        "One-shot regularizers",
        "Kept norms, rescaled weights, and losses that leave absent classes alone.",
        "oneshot_regularizers",
        "regularizer",
        "base",
    ),
}
