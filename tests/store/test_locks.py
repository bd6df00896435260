import errno
import fcntl
import multiprocessing
import os
import signal
import time

import pytest

from oneshot_fl.store import locks
from oneshot_fl.store.locks import is_locked, try_lock

FORK = multiprocessing.get_context("fork")


def refuse_flock(monkeypatch, code=524):
    def refuse(*_):
        raise OSError(code, "no locks")

    monkeypatch.setattr(fcntl, "flock", refuse)


@pytest.fixture
def holder(tmp_path, monkeypatch):
    """Another process, which holds tmp_path/lock without flock."""
    refuse_flock(monkeypatch)
    monkeypatch.setattr(locks, "LEASE_SECONDS", 1.0)
    monkeypatch.setattr(locks, "POLL_SECONDS", 0.1)
    holding = FORK.Event()

    def hold():
        with try_lock(tmp_path / "lock"):
            holding.set()
            signal.pause()

    process = FORK.Process(target=hold)
    process.start()
    assert holding.wait(60)
    yield process
    process.kill()
    process.join()


def test_a_lock_is_held_until_it_is_closed_and_keeps_out_a_plain_flock(tmp_path):
    path = tmp_path / "new folder/lock"
    with try_lock(path):
        assert is_locked(path)
        with path.open() as file, pytest.raises(BlockingIOError):  # as an older release locks
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    assert not is_locked(path)


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, 524])
def test_without_flock_a_lock_still_excludes(tmp_path, monkeypatch, code):
    path = tmp_path / "new folder/lock"
    refuse_flock(monkeypatch, code)
    with try_lock(path):
        assert (is_locked(path), try_lock(path)) == (True, None)
        monkeypatch.undo()  # as on a login node that does have flock
        assert (is_locked(path), try_lock(path)) == (True, None)
    assert not is_locked(path)
    assert try_lock(path)


def test_another_error_is_not_taken_for_a_lack_of_flock(tmp_path, monkeypatch):
    refuse_flock(monkeypatch, errno.EIO)
    with pytest.raises(OSError, match="no locks"):
        try_lock(tmp_path / "lock")


def test_a_lease_lasts_as_long_as_its_holder(tmp_path, holder):
    time.sleep(1.5 * locks.LEASE_SECONDS)
    assert try_lock(tmp_path / "lock") is None
    holder.kill()
    holder.join()
    assert not is_locked(tmp_path / "lock")
    assert try_lock(tmp_path / "lock")


@pytest.mark.parametrize("wait", [True, False])
def test_a_lease_expires_when_its_holder_falls_silent_as_on_a_lost_node(tmp_path, holder, wait):
    os.kill(holder.pid, signal.SIGSTOP)
    if not wait:
        time.sleep(1.5 * locks.LEASE_SECONDS)
        assert not is_locked(tmp_path / "lock")
    assert try_lock(tmp_path / "lock", wait=wait)
