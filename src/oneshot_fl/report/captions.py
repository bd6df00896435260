"""A sentence that says what a figure or table shows, on which data, and over how many seeds."""

from collections.abc import Sequence

from oneshot_fl.report.appearance import CURVES, axis_label, capitalized, cell_label, method_label
from oneshot_fl.report.csvfile import levels
from oneshot_fl.report.notes import listed, scope
from oneshot_fl.report.study import CollectedStudy
from oneshot_fl.report.view import View, shown_runs, spelt


def caption_of(views: Sequence[View], own: str = "") -> str:
    """An author's `own` caption replaces the words for what is shown."""
    view, target = views[0], views[0].target
    used, averaged = [shown_runs(views)], "seed" not in view.axes
    if own:
        return " ".join([captioned(own, used, averaged=averaged), *remarks(views)])
    words = listed(levels(axis_label(each.measure) for each in views))
    fixed = {
        axis: values[0]
        for axis in dict.fromkeys(["method", *target.where, *view.study.axes, "alpha"])
        if axis not in view.axes and len(values := levels(view.picked[axis])) == 1
    }
    if method := fixed.pop("method", None):
        words += f" of {method_label(method)}"
    across = [axis_label(axis) for axis in target.x if target.kind in ("line", "scatter")]
    across += [CURVES.get(view.measure, ("", "step"))[1]] * (target.kind == "curve")
    others = [axis_label(axis) for axis in view.axes if axis_label(axis) not in across]
    for name in ("seed", "dataset", "model", "clients"):  # the scope has these
        fixed.pop(name, None)
    parts = [
        words + (f" against {listed(across)}" if across else ""),
        others and f"by {listed(others)}",
        fixed and f"with {cell_label(fixed)}",
        target.average and f"averaged over {listed([*map(axis_label, target.average)])}",
    ]
    sentence = capitalized(
        ", ".join(map(str, filter(None, [*parts, scope(used, averaged=averaged)])))
    )
    return " ".join([f"{sentence}.", *remarks(views)])


def captioned(caption: str, studies: Sequence[CollectedStudy], *, averaged: bool) -> str:
    ending = f" Measured {scope(studies, averaged=averaged)}." * any(s.records for s in studies)
    return f"{caption.strip().rstrip('.')}.{ending}"


def remarks(views: Sequence[View]) -> list[str]:
    """What the marks of a figure do not say themselves."""
    found = []
    for view in views:
        target = view.target
        if view.measure == "change":
            base = cell_label({axis: spelt(value) for axis, value in target.baseline.items()})
            found.append(f"Changes are from {base}, paired by seed.")
        if target.kind == "line" and (view.placed[target.x] == "").all(axis=1).any():
            found.append(
                f"A dashed line does not depend on {listed([*map(axis_label, target.x)])}."
            )
    return levels(found)
