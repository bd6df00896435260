import os

# Set before torch loads. Tests run side by side, on one thread each.
os.environ["OMP_NUM_THREADS"] = "1"

LONGEST_FIRST = ("test_whole_runs", "test_slurm", "test_installed", "test_reruns", "workflow")


def pytest_collection_modifyitems(items):
    """A long test that started last would leave the other cores idle."""

    def rank(item):
        ranks = (rank for rank, name in enumerate(LONGEST_FIRST) if name in item.nodeid)
        return next(ranks, len(LONGEST_FIRST))

    items.sort(key=rank)
