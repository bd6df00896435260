"""File locks that the system releases when their process dies, however it dies."""

import errno
from contextlib import ExitStack
from pathlib import Path

from filelock import FileLock, Timeout


def try_lock(path: Path, *, wait: bool = False) -> ExitStack | None:
    """Return a stack that holds the lock until it is closed, or None if another holds it."""
    held = ExitStack()
    try:
        # A soft lock would outlive a job that was killed on another node.
        lock = FileLock(path, fallback_to_soft=False, thread_local=False)
        held.enter_context(lock.acquire(blocking=wait, poll_interval=0.5))
    except Timeout:
        return None
    except OSError as error:
        # Some cluster file systems have no locks. Writes are atomic, so at worst work is doubled.
        if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
            raise
    return held


def is_locked(path: Path) -> bool:
    if not path.exists():
        return False
    if handle := try_lock(path):
        handle.close()
    return handle is None
