"""The six figures of the pre-training report. Each returns the numbers that it drew."""

from collections.abc import Sequence
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from oneshot_fl.papers.pretraining import design as paper
from oneshot_fl.papers.pretraining.design import ALPHAS, DESIGN, WEIGHTS
from oneshot_fl.report import marks, style
from oneshot_fl.report.appearance import cell_label, method_label, value_label
from oneshot_fl.report.csvfile import levels
from oneshot_fl.report.fitting import HEADING
from oneshot_fl.report.study import (
    CollectedStudy,
    Studies,
    curve_points,
    summarize,
    summarize_grid,
    where,
)

_METHODS = {"fedadam": "FedAdam, many rounds", "nn": "nn ensemble, one shot"}


def heterogeneity(figure: Figure, studies: Studies) -> pd.DataFrame:
    runs = DESIGN.runs(studies["heterogeneity"])
    grid = {"method": list(_METHODS), "weights": WEIGHTS, "alpha": ["0.05", "1"]}
    cells = summarize_grid(runs, grid)
    methods, alphas = levels(cells["method"]), levels(cells["alpha"])
    ends = levels(runs["alpha"])
    looks = style.looks("weights", levels(cells["weights"]))
    axes = style.panels(figure, len(methods), 2, 2.6, sharey=True)
    cells["gap"] = float("nan")
    for ax, method in zip(axes, methods, strict=True):
        marks.draw_dots(ax, where(cells, method=method), "alpha", alphas, "weights", looks)
        ax.set_title(method_label(method, _METHODS.get(method)))
        room = 0.45 * len(alphas) / 2  # for each arrow, to the right of the dots
        ax.set_xlim(-0.4, len(alphas) - 0.6 + room * len(looks))
        for index, (weights, look) in enumerate(looks.items()):
            series = where(cells, method=method, weights=weights)
            whole = series[(series["seeds"] > 0) & (series["seeds"] == series["planned"])]
            means = whole.set_index("alpha")["mean"]
            if len(ends) > 1 and {ends[0], ends[-1]} <= set(means.index):
                points = [(alphas.index(alpha), means[alpha]) for alpha in (ends[0], ends[-1])]
                _mark_gap(ax, points, len(alphas) - 0.6 + room * index, look.colour)
                cells.loc[series.index, "gap"] = means[ends[-1]] - means[ends[0]]
    marks.label_rows(axes, cells)
    marks.add_legend(figure, "weights", looks, cells)
    return cells


def _mark_gap(ax: Axes, points: list[tuple[int, float]], x: float, colour: str) -> None:
    (_, low), (_, high) = points
    for start, level in points:
        ax.plot([start, x], [level, level], color=colour, linestyle=":", linewidth=0.8, zorder=1)
    arrow = {"arrowstyle": "<->", "color": colour, "shrinkA": 0, "shrinkB": 0, "linewidth": 1}
    ax.annotate("", (x, high), (x, low), arrowprops=arrow | {"mutation_scale": 7})
    label = f"gap\n{high - low:.1f}".replace("-", "−")
    middle = (x, (low + high) / 2)
    ax.annotate(label, middle, (4, 0), textcoords="offset points", va="center", bbox=marks.BACKDROP)


def model_size(figure: Figure, studies: Studies, weights: str) -> pd.DataFrame:
    runs = where(DESIGN.runs(studies["model_size"]), method="nn", weights=weights)
    cells = summarize_grid(runs, {"model": paper.MODELS, "alpha": ALPHAS})
    looks = style.looks("model", levels(cells["model"]))
    (ax,) = style.panels(figure, 1, 1, 2.6, width=4.2)
    marks.draw_dots(ax, cells, "alpha", levels(cells["alpha"]), "model", looks)
    ax.set_title(f"{value_label('weights', weights)} weights")
    marks.label_rows([ax], cells)
    marks.add_legend(figure, "model", looks, cells)
    return cells.assign(weights=weights)


def regularization(figure: Figure, studies: Studies) -> pd.DataFrame:
    runs = where(DESIGN.runs(studies["regularization"]), method="nn")
    base = where(runs, regularizer="base")[["alpha", "seed", "accuracy"]]
    runs = runs.merge(base, how="left", on=["alpha", "seed"], suffixes=("", "_base"))
    # The splits vary far more between seeds than the regularizers do; pairing takes that out.
    runs["change"] = runs["accuracy"] - runs["accuracy_base"]
    grid = {"regularizer": list(paper.REGULARIZERS), "alpha": ALPHAS}
    cells, changes = summarize_grid(runs, grid), summarize_grid(runs, grid, "change")
    changes = changes[changes["regularizer"] != "base"]
    looks = style.looks("regularizer", levels(cells["regularizer"]))
    left, right = style.panels(figure, 2, 2, 2.6)
    for ax, shown in ((left, cells), (right, changes)):
        marks.draw_dots(ax, shown, "alpha", levels(cells["alpha"]), "regularizer", looks)
        marks.label_rows([ax], shown)
    left.set_title(
        ", ".join(f"{value_label('weights', w)} weights" for w in levels(runs["weights"]))
    )
    right.set_title("Paired by seed")
    right.axhline(0, color=looks["base"].colour, linewidth=0.9, zorder=1)
    right.set_ylabel("Change from base (points)")
    marks.add_legend(figure, "regularizer", looks, cells)
    return _stack(accuracy=cells, change_from_base=changes)


def checkpoints(figure: Figure, studies: Studies) -> pd.DataFrame:
    study = studies["checkpoints"]
    runs = DESIGN.runs(study)
    methods = ["weighted_average", "nn"]
    grid = {"alpha": ALPHAS, "weights": WEIGHTS, "method": methods, "checkpoint": paper.CHECKPOINTS}
    cells = summarize_grid(runs[runs["method"].isin(methods)], grid)
    alphas, looks = levels(cells["alpha"]), style.looks("weights", levels(cells["weights"]))
    axes = style.panels(figure, 2 * len(alphas), len(alphas), 2.1, paired=True, sharey="row")
    top, bottom = axes[: len(alphas)], axes[len(alphas) :]
    points = _draw_curve(top, study, "ensemble_accuracy", alphas, looks, marks.ACCURACY)

    arms = cells.assign(arm=cells["method"] + "/" + cells["checkpoint"])
    order = levels(arms["arm"])
    ticks = [value_label("checkpoint", arm.split("/")[1]).replace(" ", "\n") for arm in order]
    for above, ax, alpha in zip(top, bottom, alphas, strict=True):
        above.set_title(cell_label({"alpha": alpha}))
        marks.draw_dots(ax, where(arms, alpha=alpha), "arm", order, "weights", looks)
        ax.set_xticks(range(len(order)), ticks, rotation=0, ha="center", fontsize=style.size(7.5))
        ax.set_xlabel("")
        ax.axvline((len(order) - 1) / 2, color=style.MUTED, linewidth=0.5)
        for centre, method in zip((0.25, 0.75), methods, strict=True):
            name = method_label(method, method.replace("_", " "))
            place: dict[str, Any] = {"transform": ax.transAxes, "ha": "center", "gid": HEADING}
            ax.text(centre, 1.02, name, fontsize=style.size(7.5), **place)
    marks.label_rows(bottom, cells)
    marks.add_legend(figure, "weights", looks, cells)
    return _stack(accuracy=cells, ensemble_accuracy=points)


def clients(figure: Figure, studies: Studies) -> pd.DataFrame:
    study = studies["checkpoints"]
    cells = summarize_grid(DESIGN.runs(study), {"alpha": ALPHAS, "weights": WEIGHTS})
    alphas, looks = levels(cells["alpha"]), style.looks("weights", levels(cells["weights"]))
    axes = style.panels(
        figure, 2 * len(alphas), len(alphas), 2, paired=True, sharex=True, sharey="row"
    )
    top, bottom = axes[: len(alphas)], axes[len(alphas) :]
    loss = _draw_curve(top, study, "client_loss", alphas, looks, "Training loss")
    accuracy = _draw_curve(bottom, study, "client_accuracy", alphas, looks, "Hold-out accuracy (%)")
    for ax, alpha in zip(top, alphas, strict=True):
        ax.set(title=cell_label({"alpha": alpha}), xlabel="")
    marks.add_legend(figure, "weights", looks, cells.iloc[:0])  # the panels name what they lack
    return _stack(client_loss=loss, client_accuracy=accuracy)


def _draw_curve(
    axes: Sequence[Axes],
    study: CollectedStudy,
    curve: str,
    alphas: list[str],
    looks: dict[str, style.Look],
    label: str,
) -> pd.DataFrame:
    """One panel per α. Every method and checkpoint shares its clients, so one of each is enough."""
    runs = where(DESIGN.runs(study), method="weighted_average", checkpoint="final")
    points = summarize(curve_points(study, runs, curve), ["alpha", "weights", "step"], "value")
    for ax, alpha in zip(axes, alphas, strict=True):
        marks.draw_curves(ax, where(points, alpha=alpha), "weights", looks)
        last = points["step"].max() if len(points) else 1
        ax.set_xlim(-0.03 * last, 1.03 * last)
    marks.label_rows(axes, points, label)
    return points


def _stack(**summaries: pd.DataFrame) -> pd.DataFrame:
    parts = [summary.assign(quantity=name) for name, summary in summaries.items()]
    stacked = pd.concat(parts, ignore_index=True)
    return stacked[["quantity", *stacked.columns.drop("quantity")]]
