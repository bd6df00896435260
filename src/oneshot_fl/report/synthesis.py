"""How the students of a study were taught, by epoch. No test image enters this figure."""

from pathlib import Path

from oneshot_fl.config.targets import Target
from oneshot_fl.report import charts, style
from oneshot_fl.report.appearance import Figures, shown_as
from oneshot_fl.report.csvfile import levels
from oneshot_fl.report.notes import figure_notes
from oneshot_fl.report.study import CollectedStudy
from oneshot_fl.report.view import views_of

_CURVES = ["synthesis_loss", "statistics_loss", "label_loss", "student_agreement"]
_MAX_CELLS = 9


def plot_synthesis(folder: Path, figures: Figures = None) -> None:
    """Write `synthesis`, as PDF and PNG: a row per method, and a line per cell of the study."""
    study = CollectedStudy.load(folder)
    taught = study.curves.loc[study.curves["curve"] == "student_agreement", "run_id"]
    runs = study.runs[study.runs.index.isin(taught)]
    notes = [
        "Losses are those of each epoch's last synthesis step. Agreement is the share of the "
        "epoch's training images on which the student picks the ensemble's class.",
    ]
    rest = study.runs.drop(runs.index).dropna(subset="accuracy")
    if older := [m for m in levels(rest["method"]) if study.methods[m].distils]:
        notes.append(f"Some results of {', '.join(older)} were stored without these curves.")
    with shown_as(figures, [study]), style.saved_figure(folder / "synthesis", notes) as figure:
        notes += figure_notes([study])
        if runs.empty:
            style.show_message(figure, "No finished student has these curves.")
            return
        hue = [axis for axis in study.factors[:-1] if runs[axis].any()]
        cells = runs.groupby(["study", *hue], sort=False).ngroup()
        if cells.max() >= _MAX_CELLS:
            notes.append(f"The first {_MAX_CELLS} of {cells.max() + 1} cells; curves.csv has all.")
        views = []
        for method in levels(runs["method"]):
            own = {"y": _CURVES, "hue": hue, "col": "method", "where": {"method": method}}
            target = Target.model_validate({"study": study.name, "kind": "curve"} | own)
            views += views_of(target, study, runs[cells < _MAX_CELLS])
        charts.draw(figure, views, notes, len(_CURVES))
