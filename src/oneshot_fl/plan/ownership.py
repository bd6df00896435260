"""Records which jobs each study uses, and which files of a results folder are the workflow's."""

import json
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from oneshot_fl.config.identity import digest
from oneshot_fl.data.messages import some_of
from oneshot_fl.errors import UserError
from oneshot_fl.plan.events import say
from oneshot_fl.plan.plan import Plan
from oneshot_fl.plan.publishing import published_config
from oneshot_fl.stages.job import Job
from oneshot_fl.stages.reports import changed_files, fingerprint_file, written_by
from oneshot_fl.store.files import atomic_path, file_digest, write_text


class StudyRecord(BaseModel):
    """One study, as one command runs it. Jobs are named by their folders within the store."""

    study: str
    origin: list[str]
    """The command's config files and entries. Two configs may each have a study of one name."""
    jobs: list[str]
    earlier: list[str] = []
    """Those that it used before its config or the code was edited."""
    config: dict[str, Any] = {}
    """The merged config, without local paths."""
    sources: dict[str, str] = {}
    """Its plug-ins' files, as they were then."""


def read_records(store: Path) -> Iterator[tuple[Path, StudyRecord]]:
    for path in sorted(store.glob("studies/[!.]*.json")):
        try:
            yield path, StudyRecord.model_validate_json(path.read_bytes())
        except ValidationError:
            raise UserError(
                f"{path} is damaged, so it is unknown which jobs its study uses. "
                "Run that study again, or delete the file."
            ) from None


def claim_folder(plan: Plan, jobs: Sequence[Job], *, force: bool = False) -> None:
    """What a run does once it holds the folder's lock, and before any job starts."""
    claim_outputs(plan, jobs, force=force)
    keep_edits(plan, jobs)
    record_studies(plan)


def keep_edits(plan: Plan, jobs: Iterable[Job]) -> None:
    """Copy each table or figure that was changed since it was drawn, as it will be drawn again."""
    folder, kept = plan.store / "edited", []
    for file in (file for job in jobs for file in changed_files(job)):
        name = os.path.relpath(file, plan.root)
        copy = (folder / name).with_stem(f"{file.stem}-{file_digest(file):.8}")
        if not copy.exists():
            with atomic_path(copy) as temporary:
                shutil.copyfile(file, temporary)
            kept.append(name)
    if kept:
        say(f"These are drawn again, and what they held is kept in {folder}: {some_of(kept, 5)}.")


def record_studies(plan: Plan) -> None:
    """A record lists the jobs as planned, so an unfinished study has one too."""
    config, sources = published_config(plan.config)
    for study in plan.studies:
        jobs = {f"{job.stage.folder}/{job.name}" for job in plan.jobs(study)}
        record = StudyRecord(study=study, origin=plan.config.origin, jobs=sorted(jobs))
        record.config, record.sources = config, sources
        # Where the origin is unknown, no record replaces another.
        path = plan.store / "studies" / f"{digest([study, record.origin or record.jobs])}.json"
        with suppress(FileNotFoundError, ValidationError):
            before = StudyRecord.model_validate_json(path.read_bytes())
            if (before.jobs, before.config, before.sources) == (record.jobs, config, sources):
                continue
            dropped = {*before.jobs, *before.earlier} - jobs
            record.earlier = sorted(job for job in dropped if (plan.store / job).exists())
        write_text(path, record.model_dump_json())


def claim_outputs(plan: Plan, jobs: Iterable[Job], *, force: bool = False) -> None:
    """Note these jobs' files as the workflow's, unless one would replace a user's own."""
    ledger, claimed = plan.store / "outputs.json", set[str]()
    with suppress(FileNotFoundError, ValueError):
        claimed = set(json.loads(ledger.read_bytes()))
    new, foreign = set[str](), list[str]()
    for job in jobs:
        has_run = fingerprint_file(job).exists()
        for file in written_by(job):
            if (name := os.path.relpath(file, plan.root)) not in claimed:
                new.add(name)
                foreign += [file] * (os.path.lexists(file) and not has_run)
    if foreign and not force:
        more = f" and {len(foreign) - 3} more" * (len(foreign) > 3)
        raise UserError(
            f"This run would replace {', '.join(foreign[:3])}{more}, which no run of this store "
            "wrote. Move your files, set another `results_dir`, or add --force to replace them."
        )
    if new:
        write_text(ledger, json.dumps(sorted(claimed | new)))
