"""Copies the finished jobs of another store into this one. It needs no config, and runs no code."""

import shutil
from collections import defaultdict
from pathlib import Path

from oneshot_fl.data.messages import track
from oneshot_fl.errors import DamagedResultError, UserError
from oneshot_fl.plan.cleaning import take_inventory
from oneshot_fl.stages.download import download_dataset
from oneshot_fl.store.files import atomic_path, check_writable
from oneshot_fl.store.job_folder import RESULT, JobFolder
from oneshot_fl.store.locks import is_locked, try_lock
from oneshot_fl.store.results import Result, fingerprint, sealed

IMPORTED, SAME = "imported", "already here"
DIFFERENT = "already here with other numbers, which stay"
FOLLOWING = "left out, for being made from jobs that have other numbers here"
UNFINISHED = "left out, for being unfinished there or running here"
DAMAGED = "left out, for being damaged"
_NO_ARRAYS = fingerprint({})  # of any download, and of any job that diverged


def import_jobs(other: Path, results: Path) -> dict[str, list[str]]:
    """Both are results folders. Returns the other's jobs, by what became of them."""
    source, store = other / "store", results / "store"
    found = take_inventory(source).jobs
    names = [job.relative_to(source) for job in found if job.parts[-3] != download_dataset.folder]
    if not names:
        raise UserError(
            f"There is no job in {source}. Give a `results_dir` with its store. An archive has "
            "none; draw from it with `oneshot-fl report --results`."
        )
    if source.resolve() == store.resolve():
        raise UserError(f"{other} is this run's own `results_dir`. Give the other machine's.")
    check_writable(store)
    if not (lock := try_lock(store / "workflow.lock")):
        raise UserError(f"A workflow is writing to {results}. Wait for it, or stop it.")
    with lock:
        fates, new = _compare(names, source, store)
        for name in track(new, "Importing jobs"):
            try:
                fate = _copy(JobFolder(source / name), JobFolder(store / name), store / ".import")
            except DamagedResultError:
                fate = DAMAGED
            except OSError as error:
                raise UserError(
                    f"Cannot copy {source / name}: {error.strerror}. The jobs before it are kept, "
                    "and the same command carries on."
                ) from error
            fates[fate].append(str(name))
    return dict(fates)


def _compare(names: list[Path], source: Path, store: Path) -> tuple[dict[str, list], list[Path]]:
    """By their headers: the fates of the jobs that stay behind, and the jobs to copy."""
    fates, new = defaultdict(list), dict[Path, dict]()
    rivals, rival_inputs = set[str](), set[str]()  # fingerprints that are not those of this store
    for name in names:
        theirs, ours = JobFolder(source / name), JobFolder(store / name)
        stored, own = theirs.stored(), ours.stored()
        if theirs.is_marked("damaged") or (theirs.result.exists() and not stored):
            fates[DAMAGED].append(str(name))
        elif not stored or _is_changing(theirs) or (not own and _is_changing(ours)):
            fates[UNFINISHED].append(str(name))
        elif not {"fingerprint", "made_from"} <= stored.info.keys():
            fates[DAMAGED].append(str(name))
        elif own:
            there, here = stored.info, own.info
            is_same = there["fingerprint"] == here["fingerprint"]
            fates[SAME if is_same else DIFFERENT].append(str(name))
            rivals |= set() if is_same else {there["fingerprint"]}
            # An input of ours may be deleted, and theirs must not make our result stale.
            inputs = there["made_from"].items()
            rival_inputs |= {f for part, f in inputs if here["made_from"].get(part, f) != f}
        else:
            new[name] = stored.info
    rivals |= rival_inputs
    while following := [
        name
        for name, info in new.items()
        if info["fingerprint"] in rival_inputs
        or not rivals.isdisjoint({*info["made_from"].values()} - {_NO_ARRAYS})
    ]:
        rivals |= {new.pop(name)["fingerprint"] for name in following}
        fates[FOLLOWING] += map(str, following)
    return fates, list(new)


def _is_changing(folder: JobFolder) -> bool:
    is_committing = (folder.staging / RESULT).exists()
    return is_committing or folder.is_marked("forced") or is_locked(folder.lock)


def _copy(theirs: JobFolder, ours: JobFolder, scratch: Path) -> str:
    """The copies are checked, and then become the job's files as those of an attempt would."""
    if not (stored := theirs.stored()):
        return UNFINISHED
    files = {file.name: file for file in theirs.path.glob("[!.]*.safetensors")}
    files |= {RESULT: stored.path, theirs.plugin_record.name: theirs.plugin_record}
    shutil.rmtree(scratch, ignore_errors=True)  # of an import that was killed
    try:
        for name, file in files.items():
            if file.is_file() and file not in {theirs.state, theirs.spare} - {stored.path}:
                with atomic_path(scratch / name) as copy:
                    shutil.copyfile(file, copy)
        for copy in scratch.glob("*.safetensors"):
            _check(copy)
        if _is_changing(theirs) or Result(scratch / RESULT).info != stored.info:
            return UNFINISHED
        shutil.rmtree(ours.staging, ignore_errors=True)
        ours.path.mkdir(parents=True, exist_ok=True)
        scratch.rename(ours.staging)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    ours.commit()
    ours.attempt.unlink(missing_ok=True)
    return IMPORTED


def _check(path: Path) -> None:
    stored = Result(path)
    arrays, info = stored.under(""), dict(stored.info)  # reading an array checks it
    seal, _ = info.pop("checksum", None), info.pop("format_version")
    if seal and seal != sealed(arrays, info)["checksum"]:
        raise DamagedResultError(path, "its checksum does not match")
    if path.name == RESULT and info["fingerprint"] != fingerprint(arrays):
        raise DamagedResultError(path, "its arrays are not as they were written")
