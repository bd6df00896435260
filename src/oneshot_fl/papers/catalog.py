"""The list of papers, and the jobs that need it: their figures and tables, and the page."""

import json
import logging
import shutil
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from oneshot_fl.config.figures import font_file
from oneshot_fl.config.plugins import call_with
from oneshot_fl.config.registry import PLUGINS
from oneshot_fl.config.targets import KINDS, Target, read_targets
from oneshot_fl.errors import DamagedFileError, UserError
from oneshot_fl.papers import ENTRIES, PAPER_TARGETS, Entry
from oneshot_fl.papers.fusefl import claims as fusefl_claims
from oneshot_fl.papers.fusefl import design as fusefl
from oneshot_fl.papers.fusefl import tables as fusefl_tables
from oneshot_fl.papers.pretraining import claims, design, tables
from oneshot_fl.papers.pretraining.figures import mark_figure_1
from oneshot_fl.report import charts, style
from oneshot_fl.report.appearance import Figures, axis_label, shown_as, value_label
from oneshot_fl.report.captions import caption_of, captioned, remarks
from oneshot_fl.report.claims import Paper
from oneshot_fl.report.comparison import declared_table
from oneshot_fl.report.csvfile import as_text, write_csv
from oneshot_fl.report.declarations import check_target
from oneshot_fl.report.design import ExtraAxisError
from oneshot_fl.report.frames import StudyResults
from oneshot_fl.report.notes import caveats, figure_notes
from oneshot_fl.report.page import Exhibit, render_page
from oneshot_fl.report.partition import plot_partition
from oneshot_fl.report.sharing import shareable_figures
from oneshot_fl.report.study import CollectedStudy, Studies, load_studies
from oneshot_fl.report.summary import plot_study, tabulate_study
from oneshot_fl.report.synthesis import plot_synthesis
from oneshot_fl.report.table import ReportTable, write_table
from oneshot_fl.report.view import View, numbers_of, shown_runs, views_of
from oneshot_fl.store.files import file_digest, write_text

# To add a paper, describe it in a folder under papers/ and in targets.yaml, and list it here.
PAPERS = [
    Paper("The pre-training report", design.CITATION, design.DESIGN, claims.claims),
    Paper("FuseFL", fusefl.CITATION, fusefl.DESIGN, fusefl_claims.claims),
]
_TABLES: dict[str, Any] = {**tables.TABLES, **fusefl_tables.TABLES}
_MARKS = {"pretraining_fig1": mark_figure_1}
CHOICES = "report.json"
_VIEWS = ("accuracy", "confusion", "partition", "synthesis", "summary", "comparison", "classes")

Declared = Mapping[str, Mapping[str, Any]] | None
"""A config's `targets`, as plain data."""
_log = logging.getLogger(__name__)


def _entry(name: str, declared: Declared) -> Entry:
    if declared and name in declared:
        return Entry(parts=[Target.model_validate(declared[name])])
    if name not in ENTRIES:
        raise UserError(f"There is no target {name!r}. Use {', '.join(ENTRIES)}, or declare it.")
    return ENTRIES[name]


def _paper_of(entry: Entry) -> Paper | None:
    papers = (paper for paper in PAPERS if entry.needs[0] in paper.design.grids)
    return next(papers, None) if entry.title else None


def _views(entry: Entry, studies: Studies) -> list[View]:
    """An overlay may have narrowed a paper's study, or made a fixed setting of its axis."""
    study = studies[entry.needs[0]]
    if not study.records:
        raise ExtraAxisError(f"Study {study.name} is not in this run.")
    runs = paper.design.runs(study) if (paper := _paper_of(entry)) else study.runs.copy()
    views = [view for part in entry.parts for view in views_of(part, study, runs)]
    for axis in {axis for view in views for axis in view.axes} - set(runs):
        runs[axis] = [as_text(record["settings"].get(axis)) for record in study.records]
    if not any(len(view.placed) for view in views):
        raise ExtraAxisError(f"Study {study.name} has none of its runs.")
    return views


def draw_entry(
    figure: Figure, name: str, entry: Entry, studies: Studies, notes: list[str]
) -> pd.DataFrame:
    """Returns the numbers that it drew, and adds its small print to `notes`."""
    if (kind := entry.parts[0].kind) not in KINDS:
        notes += figure_notes(studies.values())
        return _draw_plugin(figure, kind, studies[entry.needs[0]])
    views = _views(entry, studies)
    notes += [*figure_notes([shown_runs(views)]), *remarks(views)]
    drawn = charts.draw(figure, views, notes)
    if name in _MARKS:
        _MARKS[name](drawn, notes)
    return numbers_of(views)


def _label(column: str, *value: object) -> str:
    return value_label(column, as_text(value[0])) if value else axis_label(column)


def _draw_plugin(figure: Figure, kind: str, study: CollectedStudy) -> pd.DataFrame:
    offered = {"study": StudyResults(study), "figure": figure, "label": _label}
    data = call_with(PLUGINS[f"figure/{kind}"].function, **offered)
    if not isinstance(data, pd.DataFrame) or not figure.axes:
        raise UserError(
            f"The figure `{kind}` must draw on its argument `figure`, as with `figure.subplots()`, "
            "and return a DataFrame of the numbers that it drew."
        )
    return data.reset_index(drop=not any(data.index.names))  # `groupby` leaves its keys there


def plot_figure(
    name: str,
    results: Path,
    studies: list[str],
    figures: Figures = None,
    declared: Declared = None,
    *,
    unfinished: bool = False,
) -> None:
    """Write `figures/<name>` as PDF and PNG, and the numbers in it as CSV.

    In the report of an `unfinished` run, a figure that fails says so and stops nothing.
    """
    entry, notes = _entry(name, declared), list[str]()
    loaded = load_studies(results, [study for study in entry.needs if study in studies])
    look = {**(figures or {}), **entry.parts[0].model_dump(include={"width"}, exclude_none=True)}
    with (
        shown_as(look, loaded.values()),
        style.saved_figure(results / "figures" / name, notes) as figure,
    ):
        try:
            data = draw_entry(figure, name, entry, loaded, notes)
        except Exception as error:
            if not (unfinished or isinstance(error, ExtraAxisError)):
                raise
            _log.warning("%s is not drawn. %s", name, error)
            style.show_message(figure, f"Not drawn. {error}")
            data = pd.DataFrame({"refused": [str(error)]})
    write_csv(results / "figures" / f"{name}.csv", data)


def tabulate_table(
    name: str, results: Path, studies: list[str], figures: Figures = None, declared: Declared = None
) -> None:
    """Write `tables/<name>` as CSV, Markdown and LaTeX."""
    entry = _entry(name, declared)
    loaded = load_studies(results, [study for study in entry.needs if study in studies])
    with shown_as(figures, loaded.values()):
        built = table_of(name, entry, loaded)
    if not built.blocks:
        _log.warning("%s: %s", name, built.notes[0])
    write_table(results / "tables" / name, built)


def table_of(name: str, entry: Entry, studies: Studies) -> ReportTable:
    try:
        if entry.parts:
            table = declared_table(_views(entry, studies), _caption(entry, studies), name)
            table.notes.extend(filter(None, [entry.note]))
            return table
        blocks, data = _TABLES[name](studies)
    except ExtraAxisError as error:
        refusal = pd.DataFrame({"refused": [str(error)]})
        return ReportTable(entry.caption, [], refusal, [f"Not tabulated. {error}"])
    used, paper = [studies[study] for study in entry.needs], _paper_of(entry)
    notes = [entry.note, f"Published: {paper and paper.citation}, {entry.title}."]
    notes += [f"Study {study.name} is not in this run." for study in used if not study.records]
    caption = captioned(entry.caption, used, averaged="std" in data)
    return ReportTable(caption, blocks, data, [*filter(None, notes), *caveats(used)], name)


def _caption(entry: Entry, studies: Studies) -> str:
    first = entry.parts[0]
    if first.kind not in KINDS:
        what = first.caption or f"The figure {first.kind} of study {first.study}"
        return captioned(what, [studies[first.study]], averaged=False)
    try:
        return caption_of(_views(entry, studies), entry.caption or first.caption)
    except ExtraAxisError:
        return entry.caption


def drawing_steps(
    results: Path, studies: list[str], figures: Figures, declared: Declared, drawn_in: Path
) -> list[Callable[[], object]]:
    """The steps that draw a folder of collected studies, once the declarations are found sound.

    No plug-in is loaded here, so a plug-in's figure is copied from the folder `drawn_in`.
    """
    loaded, steps = load_studies(results, studies), list[Callable[[], object]]()
    own = {n: each for n, each in read_targets(declared or {}).items() if each.study in loaded}
    if absent := [name for name in declared or () if name not in own]:
        _log.warning("Not drawn, since their studies are not here: %s.", ", ".join(absent))
    for study in loaded.values():
        draws = [plot_study, tabulate_study, plot_partition]
        draws += [plot_synthesis] * any(traits.distils for traits in study.methods.values())
        steps += [partial(draw, study.folder, figures) for draw in draws]
    plain = {name: target.chosen() for name, target in own.items()}
    names = [*own, *(n for n, needs in PAPER_TARGETS.items() if loaded.keys() & set(needs))]
    for name in names:
        if name in own:
            check_target(name, own[name], loaded[own[name].study])
        if name in own and own[name].kind not in KINDS:
            steps.append(partial(_copy_figure, name, own[name].kind, drawn_in, results))
        else:
            make = tabulate_table if _entry(name, plain).is_table else plot_figure
            steps.append(partial(make, name, results, studies, figures, plain))
    return [*steps, partial(write_report, results, studies, names, figures, plain)]


def _copy_figure(name: str, kind: str, source: Path, results: Path) -> None:
    files = list(source.glob(f"figures/{name}.*"))
    fate = "is kept as the workflow drew it" if files else "is left out"
    _log.warning(f"{name} {fate}: `{kind}` is not built in, and no plug-in is loaded here.")
    (results / "figures").mkdir(exist_ok=True)
    for file in files:
        shutil.copyfile(file, results / "figures" / file.name)


def write_report(
    results: Path,
    studies: list[str],
    targets: list[str],
    figures: Figures = None,
    declared: Declared = None,
) -> Path:
    """Write the page, and the choices with which it can be drawn again without the config.

    The digests of what was drawn let `oneshot-fl report` tell those files from a user's own.
    """
    loaded, exhibits, page = load_studies(results, studies), [], results / "report.html"
    with shown_as(figures, loaded.values()):
        for name, entry in ((name, _entry(name, declared)) for name in targets):
            table = table_of(name, entry, loaded) if entry.is_table else None
            caption = table.caption if table else _caption(entry, loaded)
            exhibits.append(Exhibit(name, entry.title, caption, table))
        write_text(page, render_page(results, loaded, PAPERS, exhibits))
    stems = [*product(("figures", "tables"), [*targets, "scorecard"]), *product(studies, _VIEWS)]
    drawn = {file for folder, stem in stems for file in (results / folder).glob(f"{stem}.*")}
    drawn = {page, *drawn} - {results / name / "confusion.csv" for name in studies}
    files = {file.relative_to(results).as_posix(): file_digest(file) for file in sorted(drawn)}
    with suppress(DamagedFileError):  # an earlier config's studies stay in the folder
        files = read_choices(results)["files"] | files
    choices: dict[str, Any] = {"studies": studies, "files": files}
    choices["figures"] = shareable_figures(figures or {})
    choices["targets"] = declared or {}
    if font_file(choices["figures"].get("font", "")):  # a local path, in a file that is shared
        del choices["figures"]["font"]
    write_text(results / CHOICES, json.dumps(choices, indent=1) + "\n")
    return page


def read_choices(results: Path) -> dict[str, Any]:
    """The order of the studies, the look, the declarations, and the digests of what was drawn."""
    path = results / CHOICES
    try:
        stored = json.loads(path.read_bytes())
        parts = {key: dict(stored.get(key, {})) for key in ("figures", "targets", "files")}
        return {"studies": list(stored["studies"])} | parts
    except (FileNotFoundError, NotADirectoryError):
        return {"studies": [], "figures": {}, "targets": {}, "files": {}}
    except (ValueError, KeyError, TypeError) as error:
        raise DamagedFileError(f"{path} is cut off or damaged. Delete it.") from error
