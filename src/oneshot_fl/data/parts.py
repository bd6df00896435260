"""What people call the parts of a dataset, and which one is tested on."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping
from pathlib import PurePosixPath
from typing import Any

from oneshot_fl.data.messages import some_of
from oneshot_fl.errors import UserError
from oneshot_fl.store.text import COMPRESSED_SUFFIXES

_ROLES = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["test", "testing"], "test"),
    **dict.fromkeys(["val", "valid", "validation"], "val"),
}
_ROLE_WORDS = _ROLES | {"trainval": "train", "t10k": "test", "eval": "val", "evaluation": "val"}
_ROLE_WORDS |= {"dev": "val", "crossval": "val", "holdout": "val"}
_WORD = re.compile(r"(?i:t10k)|[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+|[^\W\d_]+")
_JOINED = re.compile(r"(set|data|dataset|images|imgs|list)$")
UNUSED = "unused"


def role_of(name: str) -> str | None:
    """`train`, `test` or `val`."""
    return _ROLES.get(name.casefold())


def role_within(name: str) -> tuple[str | None, str]:
    """The role in a name such as `seg_train`, `TestSet` or `val2017`, and the rest of the name."""
    words = [word.casefold() for word in _WORD.findall(name)]
    words = [part for word in words for part in _JOINED.split(word) if part]
    roles = {_ROLE_WORDS[word] for word in words if word in _ROLE_WORDS}
    roles = {"train"} if roles == {"train", "val"} else roles
    rest = "_".join(word for word in words if word not in _ROLE_WORDS)
    return roles.pop() if len(roles) == 1 else None, rest


def assign_roles(names: Iterable[str], splits: Mapping[Any, list[str]] | None) -> dict[str, str]:
    """The role of each name that has one: from the setting `splits`, or else from its words."""
    found, splits = sorted(set(names)), splits or {}
    given = {composed(name).casefold(): role for role, own in splits.items() for name in own}
    if unknown := sorted(given.keys() - {composed(name).casefold() for name in found}):
        raise UserError(
            f"`splits` names {some_of(unknown)}, but the data has {some_of(found, 20)}. "
            "Correct it, or name the column or the level of folders that holds the split."
        )
    roles = {}
    for name in found:
        role = given.get(composed(name).casefold())
        if not role and (role := role_within(name)[0]) in splits:
            role = UNUSED
        if role or (splits and name):
            roles[name] = role or (UNUSED if "train" in splits else "train")
    return roles


def tested_part(roles: Collection[str], things: str = "images") -> tuple[str | None, list[str]]:
    """The role of the test images, and what to tell the reader about it."""
    notes = [f"The {things} that `splits` leaves out are not used."] * (UNUSED in roles)
    if "test" in roles:
        return "test", notes + [f"Its validation {things} are not used."] * ("val" in roles)
    if "val" in roles:
        return "val", [
            *notes,
            f"It has no test {things}, so its validation {things} are tested on.",
        ]
    return None, notes


def composed(name: str) -> str:
    """macOS stores é as e and an accent. Both spellings are one name."""
    try:
        name.encode()
    except UnicodeEncodeError:  # a file name in another encoding than the system's
        raw = name.encode(errors="surrogateescape")
        try:
            name = raw.decode()
        except UnicodeDecodeError:
            name = raw.decode("cp1252", errors="replace")
    return unicodedata.normalize("NFC", name)


def split_name(file: str) -> str:
    """`train` for train.csv and for train/metadata.jsonl."""
    path = PurePosixPath(file)
    stem = PurePosixPath(path.stem if path.suffix in COMPRESSED_SUFFIXES else path).stem
    folder = path.parent.name
    return folder if not role_within(stem)[0] and role_within(folder)[0] else stem
