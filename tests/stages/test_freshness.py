"""Cases of staleness that need a particular order of steps. test_histories.py draws others."""

import shutil
import sys
from pathlib import Path

import pytest
from checkout import tiny
from pipeline import make_figures, results, run_plan

from oneshot_fl.config import plugins
from oneshot_fl.config.load import parse_config
from oneshot_fl.errors import UserError
from oneshot_fl.plan.invocation import Invocation
from oneshot_fl.plan.plan import Plan
from oneshot_fl.store.results import Result

PLUGIN = """
from pathlib import Path
import numpy as np
from oneshot_fl.api import register_partition

@register_partition("from_a_file")
def from_a_file(labels):
    return np.split(np.arange(len(labels)), [int(Path("cut.txt").read_text())])
"""
BOTH = ["average", "fedavg"]


def config(methods, plugin="cut.py"):
    top = {"plugins": [plugin], "studies": {"mine": {"methods": methods}}}
    small = {"model": "lenet", "image_size": 16, "epochs": 1, "fedavg.rounds": 1}
    return parse_config(tiny(top, partition="from_a_file", **small))


def first_clients_samples(plan):
    return [result["class_counts"][0].sum() for result in results(plan)]


@pytest.fixture
def finished(tmp_path, monkeypatch):
    """With the file changed since, which no digest sees."""
    monkeypatch.chdir(tmp_path)
    Path("cut.py").write_text(PLUGIN)
    Path("cut.txt").write_text("20")
    plan = run_plan(Plan(config(BOTH)))
    Path("cut.txt").write_text("30")
    return plan


def force_the_split(methods):
    (split,) = (plan := Plan(config(methods))).force(["partition_dataset"])
    split.folder.start_over()
    run_plan(plan)


@pytest.mark.parametrize("deleted", ["nothing", "splits", "ensembles", "clients"])
def test_a_method_that_was_not_listed_is_recomputed_from_the_new_split(finished, deleted):
    force_the_split(["fedavg"])
    shutil.rmtree(finished.store / deleted, ignore_errors=True)
    assert first_clients_samples(run_plan(Plan(config(BOTH)))) == [30, 30]


def test_a_deleted_split_that_comes_out_differently_stops_the_run_once(finished):
    for stage in ("splits", "aggregators"):
        shutil.rmtree(finished.store / stage)
    shutil.rmtree(finished.store / "ensembles")
    with pytest.raises(UserError, match="differs from what later results were made from"):
        run_plan(Plan(config(BOTH)))
    assert first_clients_samples(run_plan(Plan(config(BOTH)))) == [30, 30]


def test_planning_reads_no_array(finished, monkeypatch):
    make_figures(finished, "plot_study", "tabulate_study", "plot_partition", "report")
    force_the_split(["fedavg"])
    monkeypatch.delattr(Result, "_unchecked")
    assert len(Invocation(config(BOTH), None).outdated_files()) > 4


@pytest.mark.parametrize("importing", ["import own_cut", "own_cut = __import__('own_' + 'cut')"])
def test_a_deleted_result_does_not_hide_an_edit_to_its_helper(tmp_path, monkeypatch, importing):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    Path("lab").mkdir()
    plugin = PLUGIN.replace('int(Path("cut.txt").read_text())', "own_cut.CUT")
    Path("lab/cut.py").write_text(f"{importing}\n{plugin}")
    for cut in (20, 30):
        Path("own_cut.py").write_text(f"CUT = {cut}")
        sys.modules.pop("own_cut", None)
        plugins._loaded.clear()
        plan = run_plan(Plan(config(["average"], "lab/cut.py")))
        assert first_clients_samples(plan) == [cut]
        shutil.rmtree(plan.store / "splits")
