"""The files in one job's folder. Finished ones are only ever replaced, by whole ones."""

import json
import os
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from oneshot_fl.errors import DamagedFileError
from oneshot_fl.store.files import atomic_path, write_text
from oneshot_fl.store.results import Result

RESULT = "result.safetensors"
MARKER = "done"
Mark = Literal["forced", "damaged"]


def link(source: Path, target: Path) -> None:
    with atomic_path(target) as temporary:
        try:
            os.link(source, temporary)
        except OSError:  # a file system without hard links
            shutil.copyfile(source, temporary)


def _read_json(path: Path) -> dict[str, Any] | None:
    with suppress(FileNotFoundError, ValueError):
        return dict(json.loads(path.read_text(encoding="utf-8")))
    return None


@dataclass(frozen=True)
class JobFolder:
    """Named `<part>-<code token>`, beside the folders that other code made for the same work."""

    path: Path

    @property
    def result(self) -> Path:
        return self.path / RESULT

    @property
    def spare(self) -> Path:
        """A second link to the result, from which a job restores it if that was deleted."""
        return self.path / "spare.safetensors"

    @property
    def staging(self) -> Path:
        """Where an attempt writes its files. The result comes last, and says that all are whole."""
        return self.path / "next"

    @property
    def state(self) -> Path:
        return self.path / "state.safetensors"

    @property
    def lock(self) -> Path:
        return self.path / "lock"

    @property
    def attempt(self) -> Path:
        """Written when an attempt starts or fails, and removed when one succeeds."""
        return self.path / "attempt.json"

    @property
    def plugin_record(self) -> Path:
        """Digests of the user's code that the job ran, and that its token does not cover."""
        return self.path / "plugin_code.json"

    def other_versions(self) -> list["JobFolder"]:
        part = self.path.name.rpartition("-")[0]
        return [JobFolder(path) for path in self.path.parent.glob(f"{part}-*") if path != self.path]

    def stored(self) -> Result | None:
        """The result under either link, if its header is whole. This reads no array."""
        for path in (self.result, self.spare):
            with suppress(DamagedFileError):
                if path.exists():
                    return Result(path)
        return None

    def mark(self, why: Mark) -> None:
        """Ask for the job to be computed again, by this run or a later one."""
        write_text(self.path / why, "")

    def is_marked(self, why: Mark) -> bool:
        return (self.path / why).exists()

    def start_over(self) -> None:
        """Nothing that an unfinished attempt left may reach the next result."""
        self.commit()
        self.mark("forced")
        self.state.unlink(missing_ok=True)
        shutil.rmtree(self.staging, ignore_errors=True)

    def commit(self) -> None:
        """Move a finished attempt's files over the old ones. If cut off, it can be called again."""
        if not (new := self.staging / RESULT).exists():
            return
        for file in sorted(self.staging.glob("[!.]*")):
            if file != new:
                file.replace(self.path / file.name)
        link(new, self.result)
        for done in (self.path / "forced", self.path / "damaged", self.state):
            done.unlink(missing_ok=True)
        new.replace(self.spare)
        shutil.rmtree(self.staging, ignore_errors=True)

    def publish(self) -> None:
        """Put the result back if only its spare link is whole."""
        if (stored := self.stored()) and stored.path != self.result:
            link(stored.path, self.result)

    def note_attempt(self, record: dict[str, Any]) -> None:
        write_text(self.attempt, json.dumps(record))

    def last_attempt(self) -> dict[str, Any] | None:
        return _read_json(self.attempt)

    def recorded_plugin_code(self) -> tuple[str | None, dict[str, str]]:
        """One digest, and those of single files. A damaged record matches no code."""
        match _read_json(self.plugin_record):
            case {"indirect": str(code), "files": dict(files)}:
                return code, files
        return None, {}

    def remove_leftovers(self) -> None:
        """Drop half-written files, and the resume states of other versions of the code."""
        parts = [*self.path.glob(".part-*"), *self.staging.glob(".part-*")]
        for path in (*parts, *(folder.state for folder in self.other_versions())):
            path.unlink(missing_ok=True)
