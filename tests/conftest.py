import gc
import os
import runpy
import signal
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

# Set before torch loads. Tests run side by side, on one thread each.
os.environ["OMP_NUM_THREADS"] = "1"

STARTUP = Path(__file__).with_name("startup")
runpy.run_path(STARTUP / "sitecustomize.py")
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(STARTUP), os.getenv("PYTHONPATH")]))

# A shell starts background commands with Ctrl-C ignored, which the runs under test would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)

LONGEST_FIRST = ("test_slurm", "test_installed", "test_whole_runs", "test_students", "workflow/")
LONGEST_FIRST += ("test_default_rates", "test_upgrade", "sites/", "report/", "training/", "stages/")
SLOW_FOLDERS = {"workflow", "report", "sites"}  # elsewhere, a file or a test has the mark itself


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A long test that started last would leave the other cores idle."""

    def rank(item):
        ranks = (rank for rank, name in enumerate(LONGEST_FIRST) if name in item.location[0])
        return next(ranks, len(LONGEST_FIRST))

    items.sort(key=rank)
    for item in items:
        if item.path.parent.name in SLOW_FOLDERS:
            item.add_marker("slow")


def pytest_collection_finish():
    gc.freeze()  # or each full collection walks all that the test files imported


@pytest.fixture(scope="session", autouse=True)
def own_state_folder(tmp_path_factory):
    """No test reads or adds to the user's receipts."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@contextmanager
def _restoring_registries():
    from oneshot_fl import methods
    from oneshot_fl.config import keys, plugins, registry

    tables = [methods.METHODS, keys.DEFAULTS, keys.METHOD_GROUPS, keys._OWNERS, plugins._loaded]
    tables += [registry.MODELS, registry.PARTITIONS, registry.PLUGINS]
    before, path, modules = [dict(table) for table in tables], list(sys.path), set(sys.modules)
    yield
    sys.path[:] = path
    for name in sys.modules.keys() - modules:
        if name.startswith("own_"):
            del sys.modules[name]
    for table, content in zip(tables, before, strict=True):
        table.clear()
        table.update(content)


@pytest.fixture(autouse=True)
def a_tests_plug_ins_end_with_it():
    with _restoring_registries():
        yield


@pytest.fixture(scope="module", autouse=True)
def a_shared_fixtures_plug_ins_end_with_its_file():
    with _restoring_registries():
        yield
