import os

import pytest

# Set before torch loads. Tests run side by side, on one thread each.
os.environ["OMP_NUM_THREADS"] = "1"

LONGEST_FIRST = ("test_whole_runs", "test_slurm", "test_installed", "test_reruns", "workflow")
SLOW = ("tests/workflow/", "tests/report/", "tests/sites/", "test_upgrade", "test_every_shipped")
SLOW += ("test_fast_path", "test_staged", "test_distillation", "test_students_learn")
SLOW += ("test_rounds.py", "stages/test_fusefl", "cluster/test_doctor", "test_histories")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A long test that started last would leave the other cores idle."""

    def rank(item):
        ranks = (rank for rank, name in enumerate(LONGEST_FIRST) if name in item.nodeid)
        return next(ranks, len(LONGEST_FIRST))

    items.sort(key=rank)
    for item in items:
        if any(name in item.nodeid for name in SLOW):
            item.add_marker("slow")


@pytest.fixture(scope="session", autouse=True)
def own_state_folder(tmp_path_factory):
    """No test reads or adds to the user's receipts."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield
