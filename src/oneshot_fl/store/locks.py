"""File locks that do not outlive their process, however it dies.

The system releases an `flock` itself. A file system without it gets a lease instead: a file that
its holder keeps touching, and that another may take once the holder is dead or has fallen silent.
"""

import errno
import fcntl
import os
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from filelock import FileLock, SoftFileLease, Timeout

ENOTSUPP = 524  # the kernel's own code, which some cluster file systems let out
NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, ENOTSUPP)
LEASE_SECONDS = 120.0  # NFS may show a file's time 60 seconds late
POLL_SECONDS = 0.5


def try_lock(path: Path, *, wait: bool = False) -> ExitStack | None:
    """Return a stack that holds the lock until it is closed, or None if another holds it."""
    lease, timeout = _lease_of(path), -1.0 if wait else 0.0
    with suppress(Timeout), ExitStack() as held:
        # Some clusters have flock on their login nodes only, so a lease counts wherever it is.
        if not _flock(path, held, timeout) or lease.exists():
            if not wait and _is_silent(lease):
                # Clocks differ between nodes, so only watching shows that a holder is gone.
                print(f"Waiting up to {LEASE_SECONDS:.0f} s for {lease} to expire.", flush=True)
                timeout = LEASE_SECONDS + 4 * POLL_SECONDS
            _lease(lease, held, timeout)
        return held.pop_all()
    return None


def is_locked(path: Path) -> bool:
    """Never waits, and needs no right to write."""
    lease = _lease_of(path)
    with suppress(Timeout, BlockingIOError), ExitStack() as held:
        if path.exists():
            _probe_flock(path)
        if lease.exists() and not _is_silent(lease):
            if not os.access(lease.parent, os.W_OK):  # only taking it shows that its holder died
                return True
            _lease(lease, held, 0)
        return False
    return True


def _probe_flock(path: Path) -> None:
    """Raises BlockingIOError if it is held. It only reads, so the folder may be another's."""
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        if error.errno not in (*NO_FLOCK, errno.ENOENT):
            raise


def _flock(path: Path, held: ExitStack, timeout: float) -> bool:
    """False if the file system has no flock."""
    # filelock's own fallback would outlive a job that was killed on another node.
    lock = FileLock(path, fallback_to_soft=False, thread_local=False)
    try:
        held.enter_context(lock.acquire(timeout, POLL_SECONDS))
    except OSError as error:
        if error.errno not in NO_FLOCK:
            raise
        return False
    return True


def _lease(path: Path, held: ExitStack, timeout: float) -> None:
    lease = SoftFileLease(
        path, lease_duration=LEASE_SECONDS, heartbeat_interval=LEASE_SECONDS / 6, thread_local=False
    )
    held.enter_context(lease.acquire(timeout, POLL_SECONDS))


def _lease_of(path: Path) -> Path:
    return path.with_name(f"{path.name}.lease")


def _is_silent(lease: Path) -> bool:
    with suppress(FileNotFoundError):
        return time.time() - lease.stat().st_mtime > LEASE_SECONDS
    return False
