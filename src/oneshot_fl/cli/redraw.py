"""Redraws every figure and table from the small files of a results folder, without its store."""

import json
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from oneshot_fl.config.figures import read_figures
from oneshot_fl.config.load import merge
from oneshot_fl.errors import DamagedFileError, UserError
from oneshot_fl.papers.catalog import (
    CHOICES,
    FIGURES,
    plot_figure,
    tabulate_table,
    targets_of,
    write_page,
)
from oneshot_fl.report.appearance import nameable
from oneshot_fl.report.partition import plot_partition
from oneshot_fl.report.study import CollectedStudy
from oneshot_fl.report.study_file import NAME, checked
from oneshot_fl.report.summary import plot_study, tabulate_study
from oneshot_fl.report.synthesis import plot_synthesis


def redrawing(results: Path, layers: list[Mapping[str, Any]]) -> list[Callable[[], object]]:
    """The steps, once all that they read is checked. `layers` change the run's `figures`."""
    choices = _choices(results)
    studies = _studies(results, choices["studies"])
    values = {"figures": choices["figures"]}
    for layer in layers:
        values = merge(values, layer)
    settings = read_figures(values.get("figures") or {})
    columns = (record["columns"] for study in studies.values() for record in study.records)
    of_the_run = [name for key in ("labels", "colours") for name in choices["figures"].get(key, ())]
    settings.check_names(nameable(columns) | {*of_the_run})
    figures = settings.chosen()

    steps: list[Callable[[], object]] = []
    for study in studies.values():
        draws = [plot_study, tabulate_study, plot_partition]
        draws += [plot_synthesis] * any(traits.distils for traits in study.methods.values())
        steps += [partial(draw, study.folder, figures) for draw in draws]
    targets = targets_of(studies)
    for name in targets:
        make = plot_figure if name in FIGURES else tabulate_table
        steps.append(partial(make, name, results, list(studies), figures))
    return [*steps, partial(write_page, results, list(studies), targets, figures)]


def _choices(results: Path) -> dict[str, Any]:
    """The order of the studies and the look that the workflow used, if that file came along."""
    path = results / CHOICES
    try:
        stored = json.loads(path.read_bytes())
        return {"studies": list(stored["studies"]), "figures": dict(stored["figures"])}
    except (FileNotFoundError, NotADirectoryError):
        return {"studies": [], "figures": {}}
    except (ValueError, KeyError, TypeError) as error:
        raise DamagedFileError(f"{path} is cut off or damaged. Delete it.") from error


def _studies(results: Path, first: list[str]) -> dict[str, CollectedStudy]:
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
        for file in study.digests or ("curves.csv", "splits.csv"):
            checked(study.folder / file, study.digests)
    return studies
