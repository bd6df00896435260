"""`oneshot-fl clean`."""

import multiprocessing
from collections import Counter
from collections.abc import Collection
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

from rich.filesize import decimal

from oneshot_fl.cli.arguments import config_from_arguments
from oneshot_fl.cli.project import default_config
from oneshot_fl.data.messages import track
from oneshot_fl.errors import UserError
from oneshot_fl.plan import cleaning
from oneshot_fl.plan.cleaning import NO_STUDY, Needs, Verdicts
from oneshot_fl.store.locks import is_locked, try_lock

_MOST_NAMED = 5


def _plan_here(files: list[Path], overrides: list[str]) -> Needs:
    try:
        return cleaning.needs_of(config_from_arguments(files, overrides, []))
    except UserError as error:
        raise UserError(f"With {','.join(map(str, files))}: {error}") from None


def _needs(files: list[Path], overrides: list[str]) -> Needs:
    """In a process of its own, since one config's plug-ins could rename another's jobs."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
        return process.submit(_plan_here, files, overrides).result()


def _needs_of_all(words: list[str], overrides: list[str]) -> Needs:
    if not (words := words or default_config()):
        raise UserError("Name a config of the folder to clean, as in `clean mine.yaml`.")
    configs = [
        [Path(word)] if Path(word).exists() else [*map(Path, word.split(","))] for word in words
    ]
    needs = [_needs(files, overrides) for files in configs]
    for word, other in zip(words, needs, strict=True):
        if other.store != needs[0].store:
            raise UserError(
                f"{words[0]} keeps its results in {needs[0].store.parent}, and {word} in "
                f"{other.store.parent}. Clean one folder at a time. "
                "Files that you run together are joined by a comma, as in `a.yaml,b.yaml`."
            )
    if len(configs) > 1:  # other commands would merge them, and the habit must not cost results
        with suppress(UserError):
            needs.append(_needs([file for files in configs for file in files], overrides))
    for other in needs[1:]:
        needs[0].add(other)
    return needs[0]


def clean(
    words: list[str], overrides: list[str], studies: list[str], *, unrecorded: bool, remove: bool
) -> None:
    needs = _needs_of_all(words, overrides)
    if not (store := needs.store).is_dir():
        return print(f"{store} does not exist, so there is nothing to remove.")
    try:
        with ExitStack() as held:
            inventory = _inventory_at_rest(store, held, remove)
            verdicts = Verdicts(inventory.jobs, needs, studies, unrecorded=unrecorded)
            _list_kept(inventory, verdicts, store)
            _list_or_remove(verdicts, store, len(inventory.jobs), remove)
    except OSError as error:
        raise UserError(
            f"{error.filename}: {error.strerror}. Mend that, and run the same command again."
        ) from None


def _inventory_at_rest(store: Path, held: ExitStack, remove: bool) -> cleaning.Inventory:
    lock = store / "workflow.lock"
    if remove and (ours := try_lock(lock)):
        held.enter_context(ours)  # so that no workflow starts meanwhile
    elif remove or is_locked(lock):
        raise UserError(f"A workflow is writing to {store.parent}. Clean it when that has ended.")
    inventory = cleaning.take_inventory(store)
    if running := cleaning.running_job(inventory.jobs):
        raise UserError(
            f"The job in {running} is still running, and may read any other. "
            "Clean the store when it has ended, or stop it."
        )
    return inventory


def _list(title: str, jobs: Collection[Path], verdicts: Verdicts, store: Path) -> int:
    """Returns their size. Jobs that fill a folder, such as a federation's clients, share a line."""
    sizes, lines = cleaning.freed_bytes(jobs), Counter[tuple[str, Path]]()
    siblings = Counter((verdicts.owner(job), job.parent) for job in jobs)
    whole = {key for key, count in siblings.items() if count == len([*key[1].iterdir()])}
    for job in jobs:
        owner = verdicts.owner(job)
        lines[owner, job.parent if (owner, job.parent) in whole else job] += sizes[job]
    if lines:
        print(title)
    for (owner, path), size in sorted(lines.items()):
        print(f"{decimal(size):>10}  {path.relative_to(store)}  ({owner})")
    return sizes.total()


def _list_kept(inventory: cleaning.Inventory, verdicts: Verdicts, store: Path) -> None:
    kept = set(inventory.jobs) - verdicts.doomed
    older = (kept - verdicts.needed) & verdicts.older
    others = kept - verdicts.needed - older - verdicts.with_other_files
    unrecorded = {job for job in others if verdicts.owner(job) == NO_STUDY}
    for title, jobs in {
        "Kept, as a given config needs them:": verdicts.needed,
        "Kept, as made by other code and not replaced yet:": older,
        "Kept, as they hold files that no job wrote. Move those first:": verdicts.with_other_files,
        "Kept for other studies. `--study NAME` gives up a study's jobs:": others - unrecorded,
        "Kept, as a study may use them. `--unrecorded` gives them up:": unrecorded,
    }.items():
        _list(title, jobs, verdicts, store)
    if foreign := [str(path.relative_to(store)) for path in inventory.foreign]:
        more = f", and {len(foreign) - _MOST_NAMED} more" * (len(foreign) > _MOST_NAMED)
        print(f"Left alone, as links or not jobs: {', '.join(foreign[:_MOST_NAMED])}{more}.")


def _list_or_remove(verdicts: Verdicts, store: Path, count: int, remove: bool) -> None:
    doomed = sorted(verdicts.doomed)
    size = decimal(_list("To remove:", doomed, verdicts, store))
    total = f"{len(doomed):,} of the {count:,} jobs in {store}"
    if remove:
        for job in track(doomed, "Removing"):
            cleaning.remove(job)
        for record in verdicts.dropped_records:
            record.unlink()
    if not doomed:
        print(f"There is nothing to remove from {store}.")
    elif remove:
        print(f"Removed {total}, which freed {size}.")
    else:
        print(f"That is {total}. Add --remove to free {size}.")
