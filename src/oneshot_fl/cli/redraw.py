"""Redraws every figure and table from the small files of a results folder, without its store."""

import json
import logging
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from oneshot_fl.config.figures import read_figures
from oneshot_fl.config.load import merge
from oneshot_fl.data.messages import some_of
from oneshot_fl.errors import UserError
from oneshot_fl.papers.catalog import drawing_steps, read_choices
from oneshot_fl.report.appearance import nameable
from oneshot_fl.report.csvfile import write_csv
from oneshot_fl.report.sharing import frame_with_labels, local_paths, shareable
from oneshot_fl.report.study import CollectedStudy
from oneshot_fl.report.study_file import INPUTS, NAME, read_study_file, write_study_file
from oneshot_fl.store.files import file_digest, write_text

_TABLES = ("metrics.csv", "curves.csv", "splits.csv", "confusion.csv", "tuning.csv")
_log = logging.getLogger(__name__)


def redraw(
    results: Path, to: Path, layers: Sequence[Mapping[str, Any]]
) -> list[Callable[[], object]]:
    """Copy what may be shared of each study to an empty folder, and return the steps that draw it.

    `layers` change the run's `figures` and `targets`.
    """
    choices = read_choices(results)
    found = find_studies(results, choices["studies"])
    _warn_of_later_targets(results, choices["files"])
    values = {key: choices[key] for key in ("figures", "targets")}
    for layer in layers:
        values = merge(values, layer)
    settings = read_figures(values.get("figures") or {})
    studies = {name: _copy(study, to / name, settings.samples) for name, study in found.items()}
    both = [*found.values(), *studies.values()]  # a path may be named, or what stands for it
    columns = (record["columns"] for study in both for record in study.records)
    of_the_run = [name for key in ("labels", "colours") for name in choices["figures"].get(key, ())]
    settings.check_names(nameable(columns) | {*of_the_run})
    return drawing_steps(to, list(studies), settings.chosen(), values.get("targets"), results)


def _warn_of_later_targets(results: Path, with_page: Mapping[str, str]) -> None:
    """The declarations are recorded with the page, which a run of one target does not draw."""
    files = sorted([*results.glob("figures/*.csv"), *results.glob("tables/*.csv")])
    now = {file.relative_to(results).as_posix(): file_digest(file) for file in files}
    if with_page and (later := [name for name in now if with_page.get(name) != now[name]]):
        _log.warning(
            "Warning: the targets are taken as the page last showed them, and these have changed "
            "since: %s. Run the workflow without a target first.",
            some_of(later, 5),
        )


def _copy(study: CollectedStudy, folder: Path, samples: bool) -> CollectedStudy:
    paths = local_paths(study.records)
    runs, inputs = shareable(study.records, study.inputs, paths, samples=samples)
    if (runs, inputs) != (study.records, study.inputs):
        _log.warning(
            "The JSON files in %s hold images, or names of clients or files, which the page leaves "
            "out. Share the page, or a folder that `--out` writes, and not those files.",
            study.folder,
        )
    write_text(folder / INPUTS, json.dumps(inputs) + "\n")
    tables = [name for name in _TABLES if name in study.digests or (study.folder / name).exists()]
    for name in tables:
        write_csv(folder / name, frame_with_labels(study.read(name, []), paths))
    write_study_file(folder, read_study_file(study.folder) | {"runs": runs}, [*tables, INPUTS])
    return CollectedStudy.load(folder)


def find_studies(results: Path, first: list[str]) -> dict[str, CollectedStudy]:
    found = {
        path.parent.name for name in (NAME, "metrics.csv") for path in results.glob(f"*/{name}")
    }
    if not found:
        hint = " It is a study's own folder; give the one above." * (results / NAME).exists()
        raise UserError(
            f"There is no STUDY/{NAME} in {results}. Give a `results_dir`, or a copy of its CSV "
            f"and JSON files.{hint}"
        )
    names = [name for name in dict.fromkeys([*first, *sorted(found)]) if name in found]
    studies = {name: CollectedStudy.load(results / name) for name in names}
    for name, study in studies.items():
        if study.name != name:
            raise UserError(f"{study.folder} holds the study {study.name}. Give it that name.")
    return studies
