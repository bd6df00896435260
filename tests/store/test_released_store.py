"""format_1.zip is a store that commit 297cf3d wrote, for the config below."""

import zipfile
from pathlib import Path

import pytest
from checkout import tiny
from digit_files import write_digits
from pipeline import make_figures, results, run_plan

from oneshot_fl import api
from oneshot_fl.config.load import parse_config
from oneshot_fl.plan.plan import Plan
from oneshot_fl.report.csvfile import read_csv

pytestmark = pytest.mark.slow

METHODS = ["average", "nn", "fusefl", "fedavg_oneshot"]
SIZES = {"width": 2, "image_size": 16, "train_size": 30, "test_size": 10, "nn.hidden": 4}


def test_a_released_store_is_reused_reported_extended_and_predicts(tmp_path):
    def plan(methods):
        top = {"results_dir": tmp_path, "keep_old_results": True}
        top["studies"] = {"mine": {"methods": methods}}
        fusion = {"stages": 2, "calibration_samples": 5}
        return Plan(parse_config(tiny(top, **SIZES, fusefl=fusion)))

    with zipfile.ZipFile(Path(__file__).with_name("format_1.zip")) as archive:
        archive.extractall(tmp_path)
    assert plan(METHODS).pending() == []
    assert len(plan([*METHODS, "size_weighted"]).pending()) == 1
    more = run_plan(plan([*METHODS, "size_weighted"]))
    make_figures(more)
    metrics = read_csv(tmp_path / "mine/metrics.csv", ["accuracy", "balanced_accuracy"])
    assert list(metrics["accuracy"]) == [result.info["accuracy"] for result in results(more)]
    assert list(metrics["balanced_accuracy"].notna()) == [False] * 4 + [True]
    images = write_digits(tmp_path / "new", [3], 2)
    assert [len(api.predict(result.path, images)) for result in results(more)] == [2] * 5
