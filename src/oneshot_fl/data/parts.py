"""What people call the parts of a dataset, and which one is tested on."""

import unicodedata
from collections.abc import Collection

_ROLES = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["test", "testing"], "test"),
    **dict.fromkeys(["val", "valid", "validation"], "val"),
}


def role_of(name: str) -> str | None:
    """`train`, `test` or `val`."""
    return _ROLES.get(name.casefold())


def tested_part(roles: Collection[str]) -> tuple[str | None, list[str]]:
    """The role of the test images, and what to tell the reader about it."""
    if "test" in roles:
        return "test", ["Its validation images are not used."] * ("val" in roles)
    if "val" in roles:
        return "val", ["It has no test images, so its validation images are tested on."]
    return None, []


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
