"""The report: one HTML file that needs no other."""

import base64
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from oneshot_fl.report import inputs, scorecard
from oneshot_fl.report.appearance import current, value_label
from oneshot_fl.report.captions import caption_of
from oneshot_fl.report.claims import Paper, score
from oneshot_fl.report.classes import class_table
from oneshot_fl.report.comparison import comparison_table
from oneshot_fl.report.csvfile import levels
from oneshot_fl.report.findings import findings
from oneshot_fl.report.markup import template
from oneshot_fl.report.notes import (
    caveats,
    data_notes,
    scale,
    scale_note,
    tuning_warnings,
    warnings,
)
from oneshot_fl.report.study import CollectedStudy, Studies
from oneshot_fl.report.summary import default_views, study_table, title_of
from oneshot_fl.report.table import ReportTable, write_table


class Exhibit(NamedTuple):
    """A target on the page. Only the papers' have a title."""

    name: str
    title: str
    caption: str
    table: ReportTable | None


def render_page(
    results: Path, loaded: Studies, papers: Sequence[Paper], exhibits: Sequence[Exhibit]
) -> str:
    """The page, from the collected studies and the figures already drawn. Writes the scorecard."""
    present = [paper for paper in papers if paper.design.grids.keys() & loaded.keys()]
    scored = [(paper, [score(claim, loaded) for claim in paper.claims()]) for paper in present]
    _write_scorecard(results / "tables" / "scorecard", scored, loaded)
    records = [record for study in loaded.values() for record in study.records]
    sections = [_section(study, results / name) for name, study in loaded.items()]
    shown = [(each, _image(results / "figures" / f"{each.name}.png")) for each in exhibits]
    notices = (warnings, tuning_warnings, data_notes, caveats)
    return template("report.html.j2", scorecard=scorecard, inputs=inputs, label=value_label).render(
        summary=scale_note(loaded.values()),
        finished=sum(not record["missing"] for record in records),
        planned=len(records),
        missing=[note for of in notices for note in of(loaded.values())],
        scale=scale(loaded.values()) | _provenance(records),
        scorecards=[
            (paper, scores, Counter(score.verdict for score in scores)) for paper, scores in scored
        ],
        setups=[_setup(paper, loaded) for paper in present],
        own=[pair for pair in shown if not pair[0].title],
        figures=[pair for pair in shown if pair[0].title and not pair[0].table],
        tables=[pair for pair in shown if pair[0].title and pair[0].table],
        studies=sections,
        datasets=inputs.distinct_inputs(loaded.values(), "datasets"),
        weights=inputs.distinct_inputs(loaded.values(), "weights"),
        samples=current().settings.samples,
        lead=next((section for section in sections if section["findings"]), None),
    )


def _section(study: CollectedStudy, folder: Path) -> dict[str, Any]:
    has_students = (study.curves["curve"] == "student_agreement").any()
    return {
        "name": study.name,
        "findings": findings(study),
        "caption": study.records and caption_of(default_views(study)),
        "table": study_table(study),
        "comparison": len(study.methods) > 1 and comparison_table(study, title_of(study)),
        **{name: _image(folder / f"{name}.png") for name in ("accuracy", "partition", "confusion")},
        "synthesis": has_students and _image(folder / "synthesis.png"),
        "classes": class_table(study),
        "collected": bool(study.records),
    }


def _write_scorecard(stem: Path, scored: list[tuple[Paper, list]], studies: Studies) -> None:
    if not scored:
        return
    notes = []
    for paper, _ in scored:
        own = [studies[name] for name in paper.design.grids]
        notes += [f"Published: {paper.citation}.", f"Scale: {scale_note(own)}", *caveats(own)]
    scores = {paper.title: scores for paper, scores in scored}
    write_table(stem, scorecard.scorecard_table(scores, notes), latex=False)


def _setup(paper: Paper, studies: Studies) -> dict[str, Any]:
    """How the run's studies of a paper differ from it."""
    design = paper.design
    own = [study for name, study in studies.items() if name in design.grids]
    return {
        "paper": paper,
        "differences": design.setting_differences(own) + design.grid_differences(studies),
        "absent": [name for name in design.grids if not studies[name].records],
    }


def _provenance(records: list[dict[str, Any]]) -> dict[str, list[str]]:
    weights = (
        f"{r['settings'].get('weights', r['columns']['weights'])} ({r['weights_digest'][:12]})"
        for r in records
        if r.get("weights_digest")
    )
    versions = (
        f"{package} {version}"
        for record in records
        for package, version in (record.get("versions") or {}).items()
    )
    return {"Pre-trained weights": levels(weights), "Software": levels(versions)}


def _image(path: Path) -> dict[str, Any] | None:
    if not path.exists():
        return None
    png = path.read_bytes()
    # Sized from the PNG's header, so that text is equally large in every figure.
    width, height = (round(0.62 * int.from_bytes(png[at : at + 4])) for at in (16, 20))
    return {"data": base64.b64encode(png).decode(), "kind": "png", "width": width, "height": height}
