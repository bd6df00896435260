"""Narrows a config and its plan to what the targets on a command line need."""

import copy
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from oneshot_fl.config.base import suggest
from oneshot_fl.config.keys import DEFAULTS, METHOD_GROUPS
from oneshot_fl.errors import UserError
from oneshot_fl.papers import PAPER_TARGETS
from oneshot_fl.plan.goals import figure_goals, pending_for
from oneshot_fl.plan.plan import Plan, Row
from oneshot_fl.plan.report_jobs import plan_report_jobs
from oneshot_fl.stages.job import Job

NOT_NEEDED = "Not needed by the target that was asked for"
_TARGET_FOLDERS = ("", "figures", "tables")


def _section(values: Any, key: str) -> dict[str, Any]:
    """Of a config that is not checked yet."""
    found = values.get(key) if isinstance(values, Mapping) else None
    return found if isinstance(found, dict) else {}


def _folder_and_stem(word: str, root: object) -> tuple[str, str]:
    """Of a target's name, or of a file's path within the results folder."""
    if "/" not in word:
        return "", word
    path = Path(os.path.relpath(word, Path(str(root)).expanduser()))
    return str(path.parent), path.stem


def narrowed_config(words: Sequence[str], values: dict[str, Any]) -> dict[str, Any]:
    """Without the studies that these targets do not need, so that their faults stop nothing.

    A word that is neither a figure, a table nor a study's file may need anything.
    """
    declared, studies = _section(values, "targets"), _section(values, "studies")
    run = values.get("run") if isinstance(values.get("run"), list) else [values.get("run")]
    needed, named = list[Any](), set[str]()
    for word in words:
        folder, name = _folder_and_stem(word, values.get("results_dir", "results"))
        is_target = folder in _TARGET_FOLDERS
        if is_target and isinstance(study := _section(declared, name).get("study"), str):
            own = [study]
        elif is_target and name in PAPER_TARGETS:
            own = [*PAPER_TARGETS[name]]
        elif folder in studies:
            own = [folder]
        else:
            return values
        if not (listed := [study for study in own if study in (run or ())]):
            raise UserError(f"{word} needs the study {' or '.join(own)}. Add it to `run`.")
        needed, named = needed + listed, named | {name}
    if not needed or not all(study in studies for study in needed):
        return values
    kept = {name: study for name, study in studies.items() if name in needed}
    idle = _bundles(studies) - _bundles(kept)
    return values | {
        "run": [study for study in run or () if study in needed],
        "studies": kept,
        "targets": {name: declared[name] for name in declared if name in named},
        "override": {k: v for k, v in _section(values, "override").items() if k not in idle},
    }


def _bundles(studies: Mapping[str, Any]) -> set[str]:
    axes = (_section(study, part) for study in studies.values() for part in ("vary", "tune"))
    return {key for own in axes for key in own} - {*DEFAULTS, *METHOD_GROUPS}


@dataclass(frozen=True)
class Scope:
    """What one command builds."""

    plan: Plan
    report_jobs: list[Job]
    files: list[str]
    """Those that its targets stand for. None if it may build anything."""
    shown: Collection[Job] = ()
    """The jobs behind the runs that they show."""


def scope_of(whole: Plan, words: Sequence[str]) -> Scope:
    """A run that no target shows stays in its study's tables if it is finished, and else waits."""
    goals = {goal.name: goal.rows for goal in figure_goals(whole)} if words else {}
    of_studies = {name: study.rows for name, study in whole.studies.items()}
    places = [_folder_and_stem(word, whole.root) for word in words]
    rows = [goals.get(stem) if at in _TARGET_FOLDERS else of_studies.get(at) for at, stem in places]
    if not words or None in rows:
        return Scope(whole, plan_report_jobs(whole, whole.root), [])
    shown = {id(row) for own in rows for row in own or ()}

    def kept(row: Row) -> Row:
        stays = id(row) in shown or not row.job or row.job in whole.finished
        return row if stays else Row(row.run, None, NOT_NEEDED)

    plan = copy.copy(whole)
    plan.studies = {n: replace(s, rows=[*map(kept, s.rows)]) for n, s in whole.studies.items()}
    jobs = plan_report_jobs(plan, plan.root, is_whole=False)
    makers = {file: job for job in jobs for file in job.outputs}
    files = [file for word in words for file in _files_of(word, makers)]
    needed = {job for file in files for job in (makers[file], *makers[file].after)}
    behind = pending_for((row for own in rows for row in own or ()), finished=set())
    return Scope(plan, [job for job in jobs if job in needed], files, behind)


def _files_of(word: str, outputs: Collection[str]) -> list[str]:
    def is_meant(file: Path) -> bool:
        is_named = file.stem == word and file.parent.name in _TARGET_FOLDERS
        return is_named or file.absolute() == Path(word).absolute()

    if not (files := [file for file in outputs if is_meant(Path(file))]):
        raise UserError(f"No job writes {word}. {suggest(word, outputs)}")
    return files
