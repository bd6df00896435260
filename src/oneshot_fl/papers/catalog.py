"""The list of papers, and the jobs that need it: their figures and tables, and the page."""

import json
import logging
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd

from oneshot_fl.errors import DamagedFileError, UserError
from oneshot_fl.papers import PAPER_TARGETS
from oneshot_fl.papers.beyond import figures as beyond
from oneshot_fl.papers.fusefl import paper as fusefl
from oneshot_fl.papers.pretraining import paper as pretraining
from oneshot_fl.report import marks, style, table
from oneshot_fl.report.appearance import Figures, shown_as
from oneshot_fl.report.csvfile import write_csv
from oneshot_fl.report.design import ExtraAxisError
from oneshot_fl.report.notes import caveats, scale_note
from oneshot_fl.report.page import render_page
from oneshot_fl.report.sharing import shareable_figures
from oneshot_fl.report.study import Studies, load_studies
from oneshot_fl.store.files import file_digest, write_text

# To add a paper, describe it in a folder under papers/ and list it here.
PAPERS = [pretraining.PAPER, fusefl.PAPER]
FIGURES = {name: target for paper in PAPERS for name, target in paper.figures.items()}
FIGURES |= beyond.FIGURES
TABLES = {name: target for paper in PAPERS for name, target in paper.tables.items()}

CHOICES = "report.json"
_VIEWS = ("accuracy", "confusion", "partition", "synthesis", "summary", "comparison", "classes")

Target = TypeVar("Target")
_log = logging.getLogger(__name__)


def targets_of(studies: Collection[str]) -> list[str]:
    return [name for name, needed in PAPER_TARGETS.items() if set(needed) & set(studies)]


def plot_figure(name: str, results: Path, studies: list[str], figures: Figures = None) -> None:
    """Write `figures/<name>` as PDF and PNG, and the numbers in it as CSV."""
    target = _look_up(name, FIGURES)
    loaded = load_studies(results, [study for study in PAPER_TARGETS[name] if study in studies])
    notes = marks.figure_notes(loaded.values()) + _absent(PAPER_TARGETS[name], loaded)
    stem = results / "figures" / name
    with shown_as(figures, loaded.values()), style.saved_figure(stem, notes) as figure:
        try:
            data = target.draw(figure, loaded)
        except ExtraAxisError as error:  # one refused figure must not cost the rest of the report
            _log.warning("%s is not drawn. %s", name, error)
            style.show_message(figure, f"Not drawn. {error}")
            data = pd.DataFrame({"refused": [str(error)]})
    write_csv(results / "figures" / f"{name}.csv", data)


def tabulate_table(name: str, results: Path, studies: list[str], figures: Figures = None) -> None:
    """Write `tables/<name>` as CSV, Markdown and LaTeX."""
    _look_up(name, TABLES)
    loaded = load_studies(results, [study for study in PAPER_TARGETS[name] if study in studies])
    with shown_as(figures, loaded.values()):
        built = paper_table(name, loaded)
    if not built.blocks:
        _log.warning("%s: %s", name, built.notes[0])
    table.write_table(results / "tables" / name, built)


def paper_table(name: str, studies: Studies) -> table.ReportTable:
    target = TABLES[name]
    try:
        blocks, data = target.build(studies)
    except ExtraAxisError as error:
        refusal = pd.DataFrame({"refused": [str(error)]})
        return table.ReportTable(target.caption, [], refusal, [f"Not tabulated. {error}"])
    used = [studies[study] for study in PAPER_TARGETS[name]]
    paper = next(paper for paper in PAPERS if name in paper.tables)
    notes = [
        f"Scale: {scale_note(used)} {table.SPREAD} {target.note}".strip(),
        *[f"Published: {paper.citation}, {target.label}."] * target.in_paper,
        *_absent(PAPER_TARGETS[name], studies),
        *caveats(used),
    ]
    return table.ReportTable(target.caption, blocks, data, notes)


def write_report(
    results: Path, studies: list[str], targets: list[str], figures: Figures = None
) -> Path:
    """Write the page, and the choices with which it can be drawn again without the config.

    The digests of what was drawn let `oneshot-fl report` tell those files from a user's own.
    """
    page = write_page(results, studies, targets, figures)
    names = [*targets, "scorecard"]
    drawn = [
        page,
        *(
            file
            for name in names
            for kind in ("figures", "tables")
            for file in results.glob(f"{kind}/{name}.*")
        ),
    ]
    drawn += [
        file
        for name in studies
        for stem in _VIEWS
        for file in (results / name).glob(f"{stem}.*")
        if file.name != "confusion.csv"
    ]
    files = {file.relative_to(results).as_posix(): file_digest(file) for file in sorted(drawn)}
    with suppress(DamagedFileError):  # an earlier config's studies stay in the folder
        files = read_choices(results)["files"] | files
    choices = {"studies": studies, "figures": shareable_figures(figures or {}), "files": files}
    write_text(results / CHOICES, json.dumps(choices, indent=1) + "\n")
    return page


def read_choices(results: Path) -> dict[str, Any]:
    """The order of the studies, the look, and the digests of what was drawn, as far as recorded."""
    path = results / CHOICES
    try:
        stored = json.loads(path.read_bytes())
        parts = {"figures": dict(stored["figures"]), "files": dict(stored.get("files", {}))}
        return {"studies": list(stored["studies"])} | parts
    except (FileNotFoundError, NotADirectoryError):
        return {"studies": [], "figures": {}, "files": {}}
    except (ValueError, KeyError, TypeError) as error:
        raise DamagedFileError(f"{path} is cut off or damaged. Delete it.") from error


def write_page(results: Path, studies: list[str], targets: list[str], figures: Figures) -> Path:
    """Write `report.html`, with these of the papers' figures and tables."""
    loaded = load_studies(results, studies)
    with shown_as(figures, loaded.values()):
        drawn = {name: target for name, target in FIGURES.items() if name in targets}
        tables = [
            (name, TABLES[name], paper_table(name, loaded)) for name in TABLES if name in targets
        ]
        write_text(results / "report.html", render_page(results, loaded, PAPERS, drawn, tables))
    return results / "report.html"


def _absent(names: list[str], studies: Studies) -> list[str]:
    return [f"Study {name} is not in this run." for name in names if not studies[name].records]


def _look_up(name: str, targets: Mapping[str, Target]) -> Target:
    if name not in targets:
        raise UserError(f"There is no target {name!r} of this kind. Use {', '.join(targets)}.")
    return targets[name]
