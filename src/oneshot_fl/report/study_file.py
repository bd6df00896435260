"""`study.json`, whose checksums cover itself and the files beside it, wherever they go."""

import codecs
import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from oneshot_fl.config.identity import digest
from oneshot_fl.errors import DamagedFileError, UserError
from oneshot_fl.stages.method import Method
from oneshot_fl.store.files import write_text

NAME, INPUTS = "study.json", "inputs.json"
_REMEDY = "Run the workflow again, which rebuilds it, or copy it again from where that ran."


def write_study_file(folder: Path, record: Mapping[str, Any], files: Iterable[str]) -> None:
    listed = {**record, "files": {name: _text_digest(folder / name) for name in files}}
    plain = json.loads(json.dumps(listed, default=str))
    write_text(folder / NAME, json.dumps(plain | {"checksum": digest(plain)}, indent=1) + "\n")


def read_study_file(folder: Path) -> dict[str, Any]:
    path = folder / NAME
    try:
        stored = dict(json.loads(path.read_bytes()))
        claimed = stored.pop("checksum", None)
    except FileNotFoundError:
        raise UserError(f"{path} is missing. Run the workflow to collect the study.") from None
    except (ValueError, TypeError) as error:
        raise _damaged(path) from error
    predates_checksums = claimed is None and stored.keys() == {"study", "axes", "runs"}
    if not predates_checksums and claimed != digest(stored):
        raise _damaged(path)
    return stored


def checked(path: Path, digests: Mapping[str, str]) -> Path:
    """`path`, if it is the file that was collected."""
    if not path.exists():
        raise UserError(f"{path} is missing. {_REMEDY}")
    if path.name in digests and _text_digest(path) != digests[path.name]:
        raise _damaged(path)
    return path


def _damaged(path: Path) -> DamagedFileError:
    return DamagedFileError(f"{path} is cut off or damaged, or was edited. {_REMEDY}")


def _text_digest(path: Path) -> str:
    """Blind to the line ends and the byte-order mark that a copy to Windows may gain."""
    text = path.read_bytes().removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n")
    return hashlib.sha256(text).hexdigest()


@dataclass(frozen=True)
class Traits:
    """Each is the field of `Method` that has its name."""

    label: str | None = None
    look: Sequence[str] | None = None
    competes: bool = True
    distils: bool = False

    @classmethod
    def of(cls, method: Method | None) -> Self:
        return cls(method.label, method.look, method.competes, method.distils) if method else cls()
