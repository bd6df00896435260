"""What the site commands remember in the user's state folder. None of it travels."""

import hashlib
import json
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs

from oneshot_fl.config.reading import ReadOptions
from oneshot_fl.errors import DamagedFileError, UserError
from oneshot_fl.store import files
from oneshot_fl.store.results import Result, save_result

_DIGEST_BYTES = 16
_TOO_UNLIKELY = 0.001


def _folder(name: str) -> Path:
    return platformdirs.user_state_path("oneshot-fl") / name


def sample_digests(samples: Iterable[np.ndarray]) -> list[bytes]:
    return [hashlib.sha256(sample.tobytes()).digest()[:_DIGEST_BYTES] for sample in samples]


def place_of(data: Path, reading: Mapping[str, Any]) -> str:
    """Says where the samples came from, and depends on none of them."""
    part = ReadOptions.pick(reading).model_dump(include={"splits", "label_files"})
    return json.dumps([os.path.realpath(data), part], sort_keys=True)


@dataclass(frozen=True)
class Members:
    """The samples of one contribution. Their digests would tell its members."""

    digests: frozenset[bytes]
    chance: float = 0
    """That someone else's sample equals one of them, as short texts and plain rows can."""
    columns: Mapping[str, bool] = field(default_factory=dict)
    """Those that a row's digest covers, and whether each holds numbers."""


@dataclass(frozen=True)
class Receipt:
    """What a site keeps of one contribution."""

    sha256: str
    """Of the contribution."""
    file: str
    data: str
    """The path that it was made from, with the flags that pick a part of it."""
    origin: str
    """The random tag of all files that were made from `data`."""
    epsilon: float | None
    delta: float | None
    members: Members

    def is_repeated_in(self, digests: Iterable[bytes], place: str | None) -> bool:
        """Whether more of these are its members than chance explains. At its own path, any is."""
        given, chance = set(digests), min(self.members.chance, 0.999)
        count = len(given & self.members.digests)
        if not (count and chance) or place == self.data:
            return bool(count)
        from scipy.stats import betabinom

        pairs = len(self.members.digests) / 2  # `chance` is only an estimate, from about so many
        odds, as_many = (chance * pairs, (1 - chance) * pairs), np.arange(count, len(given) + 1)
        return betabinom.pmf(as_many, len(given), *odds).sum() < _TOO_UNLIKELY

    def shared(self, digests: Iterable[bytes], place: str | None) -> frozenset[bytes]:
        """Its members among these. An equal text is a copy; an equal row may be another case."""
        given = set(digests)
        is_chance = self.members.columns and not self.is_repeated_in(given, place)
        return frozenset() if is_chance else self.members.digests & given

    def save(self) -> None:
        info = {key: value for key, value in vars(self).items() if key != "members"}
        info["members"] = {"chance": self.members.chance, "columns": self.members.columns}
        arrays = {"digests": np.frombuffer(b"".join(sorted(self.members.digests)), np.uint8)}
        save_result(_folder("receipts") / f"{self.sha256}.safetensors", arrays, info)


def start_receipts() -> None:
    """Make their folder before any work, closed to other users."""
    try:
        _folder("receipts").mkdir(0o700, parents=True, exist_ok=True)
        files.check_writable(_folder("receipts"))
    except (OSError, UserError):
        raise UserError(
            f"A contribution's receipt cannot be kept in {_folder('receipts')}. Set "
            "XDG_STATE_HOME to a lasting folder that you can write to."
        ) from None


def receipts(of: Iterable[str] | None = None) -> list[Receipt]:
    """All that are kept here, or those of the files with these SHA-256 digests."""
    wanted = None if of is None else set(of)
    paths = sorted(_folder("receipts").glob("[!.]*.safetensors"))
    return [_read(path) for path in paths if wanted is None or path.stem in wanted]


def _read(path: Path) -> Receipt:
    try:
        stored = Result(path)
        digests = frozenset(map(bytes, stored["digests"].reshape(-1, _DIGEST_BYTES)))
    except (DamagedFileError, KeyError):
        raise UserError(
            f"The receipt {path} is damaged. Restore it, or delete it to forget that contribution."
        ) from None
    info = {key: value for key, value in stored.info.items() if key != "format_version"}
    return Receipt(members=Members(digests, **info.pop("members")), **info)


def _remember(path: Path, content: bytes) -> None:
    # Where this fails, a later command asks for `--force` or `--backbone`.
    with suppress(OSError, UserError), files.atomic_path(path) as temporary:
        temporary.write_bytes(content)


def _recall(path: Path) -> str | None:
    with suppress(OSError):
        return os.fsdecode(path.read_bytes())
    return None


def _entry(kind: str, key: str) -> Path:
    return _folder(kind) / hashlib.sha256(os.fsencode(key)).hexdigest()


def remember_backbone(digest: str, source: str) -> None:
    """Keep where a backbone lies on this machine, since no file that travels may say."""
    _remember(_entry("backbones", digest), os.fsencode(Path(source).expanduser().absolute()))


def remembered_backbone(digest: str) -> str | None:
    return _recall(_entry("backbones", digest))


def _mark(command: str, path: Path) -> Path:
    return _entry("outputs", f"{command} {os.path.realpath(path)}")


def mark_outputs(command: str, *paths: Path) -> None:
    for path in paths:
        _remember(_mark(command, path), files.file_digest(path).encode())


def check_outputs(command: str, *paths: Path, force: bool) -> None:
    """Before any work, refuse to replace a file unless it is empty or as `command` left it."""
    for path in paths:
        is_own = False
        with suppress(OSError):
            is_own = path.is_file() and (
                not path.stat().st_size or _recall(_mark(command, path)) == files.file_digest(path)
            )
        files.check_output(path, force=force or is_own)
