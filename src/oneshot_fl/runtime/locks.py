"""File locks that the system releases when their process dies, however it dies."""

import errno
import fcntl
from pathlib import Path
from typing import IO


def try_lock(path: Path, *, wait: bool = False) -> IO[str] | None:
    """Return an open file that holds the lock until it is closed, or None if another holds it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    handle = path.open("a")
    try:
        fcntl.flock(handle, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
    except BlockingIOError:
        handle.close()
        return None
    except OSError as error:
        # Some cluster file systems have no locks. Writes are atomic, so at worst work is doubled.
        if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
            raise
    return handle


def is_locked(path: Path) -> bool:
    if not path.exists():
        return False
    if handle := try_lock(path):
        handle.close()
    return handle is None
