import errno
import fcntl

import pytest

from oneshot_fl.runtime.locks import is_locked, try_lock


def test_a_lock_is_held_until_it_is_closed_and_keeps_out_a_plain_flock(tmp_path):
    path = tmp_path / "new folder/lock"
    with try_lock(path):
        assert is_locked(path)
        with path.open() as file, pytest.raises(BlockingIOError):  # as an older release locks
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    assert not is_locked(path)


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_file_system_without_locks_stops_no_job(tmp_path, monkeypatch, code):
    def refuse(*_):
        raise OSError(code, "no locks")

    monkeypatch.setattr(fcntl, "flock", refuse)
    assert all([try_lock(tmp_path / "lock"), try_lock(tmp_path / "lock")])
