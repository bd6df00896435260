"""The files in one job's folder."""

import json
import os
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from oneshot_fl.storage.files import atomic_path, write_text

RESULT = "result.safetensors"


@dataclass(frozen=True)
class JobFolder:
    """Named `<part>-<code token>`, beside the folders that other code made for the same work."""

    path: Path

    @property
    def result(self) -> Path:
        """The output that Snakemake knows, and deletes before a retry."""
        return self.path / RESULT

    @property
    def spare(self) -> Path:
        """A second link to the result, from which a retry or a duplicate job restores it."""
        return self.path / "spare.safetensors"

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

    def other_versions(self) -> list["JobFolder"]:
        part = self.path.name.rpartition("-")[0]
        return [JobFolder(path) for path in self.path.parent.glob(f"{part}-*") if path != self.path]

    def publish(self) -> None:
        with atomic_path(self.result) as temporary:
            try:
                os.link(self.spare, temporary)
            except OSError:  # a file system without hard links
                shutil.copyfile(self.spare, temporary)

    def note_attempt(self, record: dict[str, Any]) -> None:
        write_text(self.attempt, json.dumps(record))

    def last_attempt(self) -> dict[str, Any] | None:
        with suppress(FileNotFoundError, ValueError):
            return dict(json.loads(self.attempt.read_text(encoding="utf-8")))
        return None

    def remove_leftovers(self) -> None:
        """Drop half-written files, and the resume states of other versions of the code."""
        for path in (*self.path.glob(".part-*"), *(f.state for f in self.other_versions())):
            path.unlink(missing_ok=True)
