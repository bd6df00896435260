"""Finds the jobs in a store that no study uses, and removes them."""

import json
import os
import re
import shutil
import subprocess
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from oneshot_fl.config.base import suggest
from oneshot_fl.config.datasets import BUILT_IN
from oneshot_fl.config.root import Config
from oneshot_fl.errors import UserError
from oneshot_fl.plan.ownership import read_records
from oneshot_fl.plan.plan import Plan
from oneshot_fl.stages.stage import STAGES
from oneshot_fl.store.job_folder import JobFolder
from oneshot_fl.store.locks import is_locked

_NAME, _PART = re.compile(r"([a-z0-9_.]+-)*[0-9a-f]{12}"), re.compile(r"\w+-[0-9a-f]{8}")
_REMOVING = ".removing-"
_OF_A_JOB = re.compile(
    r"\..*|.*\.safetensors|(attempt|plugin_code)\.json|lock.*|done|forced|damaged|next|files"
)
NO_STUDY = "no recorded study"


@dataclass
class Needs:
    """What the given configs need. Paths have their links resolved."""

    store: Path
    studies: dict[str, set[Path]] = field(default_factory=dict)
    """The folders of each study's jobs."""
    files: set[Path] = field(default_factory=set)
    """The user's own files that jobs read."""
    older: set[Path] = field(default_factory=set)
    """Other code's versions of needed jobs, which stay until their replacements are whole."""
    replaced: set[Path] = field(default_factory=set)
    """The other versions, whose replacements are whole."""

    def add(self, other: "Needs") -> None:
        for study, jobs in other.studies.items():
            self.studies.setdefault(study, set()).update(jobs)
        self.files |= other.files
        self.older |= other.older
        self.replaced |= other.replaced


def needs_of(config: Config) -> Needs:
    plan = Plan(config.model_copy(update={"if_hub_unreachable": "stop"}))  # or it would skip some
    needs, files = Needs(plan.store.resolve()), set[str]()
    for job in plan.jobs():
        files.update(job.source.get("files", ()))
        is_replaced = job in plan.finished and not config.keep_old_results
        versions = needs.replaced if is_replaced else needs.older
        versions.update(folder.path.resolve() for folder in job.folder.other_versions())
    for study in plan.studies:
        needs.studies[study] = {job.folder.path.resolve() for job in plan.jobs(study)}
    needs.files = {Path(file).resolve() for file in files}
    needs.files |= {source.path.expanduser().resolve() for source in config.datasets.values()}
    return needs


@dataclass
class Inventory:
    jobs: list[Path] = field(default_factory=list)
    foreign: list[Path] = field(default_factory=list)
    """Links, and whatever else lies among the jobs without being one."""

    def _folders(self, parent: Path) -> Iterator[Path]:
        for path in sorted(parent.iterdir()):
            if path.is_dir() and not path.is_symlink():
                yield path
            else:
                self.foreign.append(path)

    def add_stage(self, stage: Path) -> None:
        for named in self._folders(stage):
            if not (_NAME.fullmatch(named.name) or named.name in BUILT_IN):
                self.foreign.append(named)
                continue
            for path in self._folders(named):
                (self.jobs if _is_job(path) else self.foreign).append(path)


def _is_job(path: Path) -> bool:
    if path.name.startswith(_REMOVING):
        return bool(_PART.fullmatch(path.name.removeprefix(_REMOVING)))
    folder = JobFolder(path)
    signs = (folder.result, folder.spare, folder.state, folder.attempt, folder.lock, folder.staging)
    is_started = any(sign.exists() for sign in signs) or not any(path.iterdir())
    return bool(_PART.fullmatch(path.name)) and is_started


def _holds_other_files(job: Path) -> bool:
    """Such as a user's notes, or labels that `predict` wrote there. A link holds nothing."""
    return not all(_OF_A_JOB.fullmatch(path.name) or path.is_symlink() for path in job.iterdir())


def take_inventory(store: Path) -> Inventory:
    inventory = Inventory()
    for stage in sorted({store / stage.folder for stage in STAGES.values()}):
        if stage.is_symlink():
            inventory.foreign.append(stage)
        elif stage.is_dir():
            inventory.add_stage(stage)
    return inventory


def _unneeded(jobs: Iterable[Path], needed: set[Path]) -> set[Path]:
    """The jobs that are not needed, hold nothing that is, and lie in no folder that is."""
    holders = needed | {parent for path in needed for parent in path.parents}
    return {job for job in jobs if job not in holders and needed.isdisjoint(job.parents)}


class _Lineage:
    """What each stored job was made from, by the fingerprints in the results' headers."""

    def __init__(self, jobs: list[Path]) -> None:
        self._jobs = jobs

    @cached_property
    def _headers(self) -> dict[Path, dict[str, Any]]:
        return {job: stored.info for job in self._jobs if (stored := JobFolder(job).stored())}

    def with_inputs(self, jobs: Iterable[Path]) -> set[Path]:
        """These jobs, the choices of `tune` that copy them, and all that those were made from."""
        if not (found := set(jobs)):
            return found
        headers, makers = self._headers, defaultdict(list)
        own = {headers[job].get("fingerprint") for job in found & headers.keys()}
        for job, header in headers.items():
            makers[header.get("fingerprint")].append(job)
            if "chosen" in header and header.get("fingerprint") in own:
                found.add(job)
        queue = list(found)
        for job in queue:
            for fingerprint in headers.get(job, {}).get("made_from", {}).values():
                queue += makers.pop(fingerprint, [])
        return set(queue)


def _tabulated(store: Path) -> Iterator[tuple[str, set[Path]]]:
    """Each study that has tables in the folder, with the jobs whose results they show."""
    root = store.parent
    for file in (*root.glob("*/study.json"), *root.glob("partial/*/study.json")):
        with suppress(ValueError, KeyError, TypeError, AttributeError):  # a file of the user's
            folders = (run.get("result_folder") for run in json.loads(file.read_bytes())["runs"])
            yield file.parent.name, {store / path.partition("/")[2] for path in folders if path}


class Verdicts:
    """Which of a store's jobs go and which stay, and whose each is.

    A job goes only on evidence that it may: a study has stopped using it, newer code has replaced
    it, or the user has named its study. `unrecorded` lets the jobs of no known study go too.
    """

    def __init__(
        self, jobs: list[Path], needs: Needs, dropped: Collection[str], *, unrecorded: bool
    ) -> None:
        store, lineage = needs.store, _Lineage(jobs)
        uses, used = defaultdict[str, set[Path]](set), defaultdict[str, set[Path]](set)
        self.dropped_records = []
        for path, record in read_records(store):
            uses[record.study].update(store / job for job in record.jobs)
            used[record.study].update(store / job for job in record.earlier)
            self.dropped_records += [path] * (record.study in dropped)
        for study, shown in _tabulated(store):
            uses[study] |= lineage.with_inputs(shown - uses[study])
        known = {*uses, *needs.studies}
        if unknown := [study for study in dropped if study not in known]:
            raise UserError(
                f"--study names {unknown[0]!r}, which is no study of {store.parent}. "
                f"{suggest(unknown[0], sorted(known))}"
            )

        needed = needs.files.union(*needs.studies.values())
        free = _unneeded(jobs, needed) - needs.older
        others = (own for study, own in uses.items() if study not in dropped)
        self.needed = set(jobs) - _unneeded(jobs, needed)
        self.older = needs.older
        self.doomed = free.difference(*others)
        self.with_other_files = set(filter(_holds_other_files, self.doomed))
        self.doomed -= self.with_other_files
        if not unrecorded:
            unknown_jobs = self.doomed.difference(needs.replaced, *uses.values(), *used.values())
            kept = (job for job in unknown_jobs if not job.name.startswith(_REMOVING))
            self.doomed -= lineage.with_inputs(kept)

        self.users, self.former_users = (defaultdict[Path, set[str]](set) for _ in range(2))
        for by_job, by_study in (
            (self.users, uses),
            (self.users, needs.studies),
            (self.former_users, used),
        ):
            for study, own in by_study.items():
                for job in own:
                    by_job[job].add(study)
        self._replaced = needs.replaced

    def owner(self, job: Path) -> str:
        if users := self.users.get(job):
            return ", ".join(sorted(users))
        if users := self.former_users.get(job):
            return f"{', '.join(sorted(users))}, before an edit"
        return "other code" if job in self.older or job in self._replaced else NO_STUDY


def freed_bytes(jobs: Iterable[Path]) -> Counter[Path]:
    """A file with several hard links counts once, and only if all of them go."""
    freed, links = Counter[Path](), Counter[tuple[int, int]]()
    for job in jobs:
        for folder, _, names in os.walk(job):
            for stat in (Path(folder, name).lstat() for name in names):
                links[stat.st_dev, stat.st_ino] += 1
                freed[job] += stat.st_size * (links[stat.st_dev, stat.st_ino] == stat.st_nlink)
    return freed


def running_job(jobs: Iterable[Path]) -> Path | None:
    """A job can outlive its workflow, and its lock may not show from another node."""
    in_slurm = {}
    for folder in map(JobFolder, jobs):
        if is_locked(folder.lock):
            return folder.path
        if number := (folder.last_attempt() or {}).get("slurm_job"):
            in_slurm[number] = folder.path
    if not in_slurm or not shutil.which("squeue"):
        return None
    try:
        command = ["squeue", "--all", "--noheader", "--format=%A"]
        queue = subprocess.run(command, capture_output=True, text=True, timeout=60, check=True)
    except subprocess.SubprocessError:
        raise UserError(
            "`squeue` failed, so jobs may still be using this store. Try again when it answers."
        ) from None
    return next((in_slurm[number] for number in queue.stdout.split() if number in in_slurm), None)


def remove(job: Path) -> None:
    """Renamed first, so that a folder which is cut off midway never passes for a finished job."""
    doomed = job.with_name(_REMOVING + job.name.removeprefix(_REMOVING))
    shutil.rmtree(job.rename(doomed))
    if not any(job.parent.iterdir()):
        job.parent.rmdir()
