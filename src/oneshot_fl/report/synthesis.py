"""How the students of a study were taught, by epoch. No test image enters this figure."""

import textwrap
from pathlib import Path

from oneshot_fl.report import marks, style
from oneshot_fl.report.appearance import Figures, cell_label, method_label, shown_as
from oneshot_fl.report.csvfile import levels
from oneshot_fl.report.study import CollectedStudy, curve_points, summarize

CURVES = {
    "synthesis_loss": "Images’ whole loss",
    "statistics_loss": "BN loss per client",
    "label_loss": "Cross-entropy",
    "student_agreement": "Agreement (%)",
}
_MAX_CELLS = 9


def plot_synthesis(folder: Path, figures: Figures = None) -> None:
    """Write `synthesis`, as PDF and PNG: a row per method, and a line per cell of the study."""
    study = CollectedStudy.load(folder)
    taught = study.curves.loc[study.curves["curve"] == "student_agreement", "run_id"]
    runs = study.runs[study.runs.index.isin(taught)]
    notes = [
        "Losses are those of each epoch's last synthesis step. Agreement is the share of the "
        "epoch's training images on which the student picks the ensemble's class.",
        *marks.figure_notes([study]),
    ]
    rest = study.runs.drop(runs.index).dropna(subset="accuracy")
    if older := [m for m in levels(rest["method"]) if study.methods[m].distils]:
        notes.append(f"Some results of {', '.join(older)} were stored without these curves.")
    with shown_as(figures, [study]), style.saved_figure(folder / "synthesis", notes) as figure:
        if runs.empty:
            style.show_message(figure, "No finished student has these curves.")
            return
        names = [
            cell_label({axis: run[axis] for axis in study.factors[:-1] if run[axis]})
            for run in runs.to_dict("records")
        ]
        runs, methods = runs.assign(cell=names), levels(runs["method"])
        cells = list(dict.fromkeys(names))
        if len(cells) > _MAX_CELLS:
            notes.append(f"The first {_MAX_CELLS} of {len(cells)} cells; curves.csv has all.")
        looks = style.looks("cell", cells[:_MAX_CELLS])
        axes = iter(style.panels(figure, len(methods) * len(CURVES), len(CURVES), 1.35))
        for method in methods:
            for curve, label in CURVES.items():
                ax, points = next(axes), curve_points(study, runs[runs["method"] == method], curve)
                points = points[points["value"].notna() & points["cell"].isin(looks)]
                if points.empty:
                    ax.set_axis_off()
                    continue
                drawn = {cell: looks[cell] for cell in points["cell"].unique()}
                marks.draw_curves(ax, summarize(points, ["cell", "step"], "value"), "cell", drawn)
                ax.set(xlabel="Epoch", ylabel=textwrap.fill(label, 20), title=method_label(method))
        if len(cells) > 1:
            marks.add_legend(figure, "cell", looks, summarize(runs, ["cell"]))
