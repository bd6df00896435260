"""`oneshot-fl report`. It draws in a temporary folder, and replaces only what it can draw again."""

import json
import shutil
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from oneshot_fl.cli.gathering import gather
from oneshot_fl.cli.project import config_file
from oneshot_fl.cli.redraw import redraw
from oneshot_fl.config.base import suggest
from oneshot_fl.config.load import read_entry
from oneshot_fl.config.root import Config
from oneshot_fl.config.typed_yaml import read_yaml
from oneshot_fl.data.messages import some_of, track
from oneshot_fl.errors import UserError
from oneshot_fl.papers.catalog import CHOICES, read_choices
from oneshot_fl.plan.plan import Plan
from oneshot_fl.plan.report_jobs import plan_report_jobs
from oneshot_fl.report.sharing import HOME_ONLY
from oneshot_fl.stages.reports import draw
from oneshot_fl.stages.runner import marking_damage
from oneshot_fl.store.files import (
    atomic_path,
    check_output,
    check_writable,
    file_digest,
    write_text,
)

WRITTEN = ".report-digests"
"""The digests of the files that this command wrote into a folder."""


def write_partial_report(plan: Plan, out: Path | None = None, *, force: bool = False) -> Path:
    """Write into a folder of its own, so that a table with gaps is never taken for a final one."""
    folder = _writable(plan.root / "partial", out)
    with TemporaryDirectory() as temporary, marking_damage():
        jobs = plan_report_jobs(plan, Path(temporary), finished_only=True)
        _run([partial(draw, job) for job in jobs])
        new = {
            name: file
            for name, file in _files(Path(temporary)).items()
            if not (out and file.name == HOME_ONLY)
        }
        earlier = _deliver(new, folder, force=force, is_own=not out)
    for name in earlier.keys() - new.keys() if not out else ():  # of studies that the config lost
        if (folder / name).is_file() and file_digest(folder / name) == earlier[name]:
            (folder / name).unlink()
    return folder / "report.html"


def redraw_report(
    results: Path | Sequence[Path],
    files: Sequence[Path],
    entries: Sequence[str],
    out: Path | None = None,
    *,
    force: bool = False,
) -> Path:
    """Of a config only `figures` and `targets` are read, so its plug-ins and data can be absent."""
    layers = [
        *(read_yaml(Path(config_file(str(file)))) for file in files),
        *map(read_entry, entries),
    ]
    if unknown := [key for layer in layers for key in layer if key not in Config.model_fields]:
        raise UserError(
            f"`{unknown[0]}` is not a top-level key. {suggest(unknown[0], Config.model_fields)} "
            "The look is set under `figures`, as in `--config figures.width=3.25`."
        )
    sources = [each.expanduser() for each in ([results] if isinstance(results, Path) else results)]
    is_one_folder = len(sources) == 1 and not sources[0].is_file()
    if not is_one_folder and (not out or out.expanduser().resolve() in map(Path.resolve, sources)):
        raise UserError(
            "Archives and joined results need a folder of their own. Name it with --out."
        )
    looks = [{key: each[key] for key in each if key in ("figures", "targets")} for each in layers]
    with TemporaryDirectory() as temporary, TemporaryDirectory() as scratch:
        results = sources[0] if is_one_folder else gather(sources, Path(scratch))
        steps = redraw(results, Path(temporary), looks)
        folder, copies = _writable(results, out), _files(Path(temporary))
        _run(steps)
        new, in_place = _files(Path(temporary)), folder.resolve() == results.resolve()
        if in_place:  # what it was drawn from stays as it is
            new = {name: new[name] for name in new if name not in (*copies, CHOICES)}
        _deliver(new, folder, force=force, is_own=in_place)
    return folder / "report.html"


def _writable(usual: Path, out: Path | None) -> Path:
    try:
        check_writable(folder := out.expanduser() if out else usual)
    except UserError:
        if out:
            raise
        raise UserError(f"{usual} is read-only. Name a folder to write to, with --out.") from None
    return folder


def _files(folder: Path) -> dict[str, Path]:
    files = (path for path in sorted(folder.rglob("*")) if path.is_file())
    return {path.relative_to(folder).as_posix(): path for path in files}


def _deliver(new: Mapping[str, Path], folder: Path, *, force: bool, is_own: bool) -> dict[str, str]:
    """Copy the files into `folder`, unless one would replace a file that is not as it was drawn.

    In a results folder (`is_own`), a subfolder without any digest is taken to be as it was drawn.
    Returns the digests of what this command had written there before.
    """
    earlier: dict[str, str] = {}
    with suppress(FileNotFoundError, ValueError):
        earlier = json.loads((folder / WRITTEN).read_bytes())
    of_workflow = read_choices(folder)["files"] if is_own else {}
    digests = {name: file_digest(file) for name, file in new.items()}
    recorded = {Path(name).parent for name in (*earlier, *of_workflow)}
    kept = [
        name
        for name in new
        if (folder / name).is_file()
        and (not is_own or Path(name).parent in recorded)
        and file_digest(folder / name)
        not in (own.get(name) for own in (digests, earlier, of_workflow))
    ]
    if kept and not force:
        raise UserError(
            f"Nothing was written, since these files in {folder} were edited or are not a "
            f"report's: {some_of(kept, 5)}. Name another folder with --out, or replace them with "
            "--force."
        )
    check_output(*(folder / name for name in new), force=True)
    written = dict(earlier)
    try:
        for name, file in new.items():
            with atomic_path(folder / name) as target:
                shutil.copyfile(file, target)
            written[name] = digests[name]
    finally:
        write_text(folder / WRITTEN, json.dumps(written, indent=1) + "\n")
    return earlier


def _run(steps: Sequence[Callable[[], object]]) -> None:
    for step in track(steps, "Tables and figures"):
        step()
