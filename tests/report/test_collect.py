import csv
import json
import subprocess
import sys

import numpy as np
import pytest
from report.synthetic import HOSTILE, make_study

from oneshot_fl.errors import DamagedFileError, UserError
from oneshot_fl.report.collect import collect_metrics, skew
from oneshot_fl.report.csvfile import read_csv
from oneshot_fl.report.study import CollectedStudy, summarize


def rows(path):
    with path.open(newline="", encoding="utf-8") as stream:
        return list(csv.DictReader(stream))


def test_metrics_has_a_row_per_run_and_leaves_unused_settings_empty(tmp_path):
    vary = {"alpha": [0.1, 1.0], "nn.hidden": [40], "method": ["nn", "central"]}
    found = rows(make_study(tmp_path, "s", vary, accuracy=lambda run: 61.25) / "metrics.csv")
    assert ",".join(found[0]) == (
        "study,dataset,model,weights,clients,alpha,seed,method,variant,accuracy,nn.hidden,"
        "upload_bytes,download_bytes,rounds,seconds,accuracy_best_on_test,skew,"
        "parameters,inference_macs,training_macs,"
        "balanced_accuracy,holdout_score,worst_group_accuracy,run_id,result_folder,run_flag"
    )
    assert [(r["method"], r["alpha"], r["clients"], r["nn.hidden"]) for r in found] == [
        ("nn", "0.1", "20", "40"),
        ("central", "", "", ""),
        ("nn", "1", "20", "40"),
    ]
    assert (found[0]["accuracy"], found[0]["upload_bytes"]) == ("61.25", "894000000")
    assert found[1]["skew"] == ""
    assert float(found[0]["skew"]) > float(found[2]["skew"])


def test_an_unset_value_on_an_axis_is_a_cell_of_its_own(tmp_path):
    folder = make_study(tmp_path, "s", {"rescale": [None, 0.25]}, settings={"rescale": None})
    study = CollectedStudy.load(folder)
    assert summarize(study.runs, study.factors)["rescale"].tolist() == ["unset", "0.25"]


def test_missing_runs_are_listed_but_have_no_metrics(tmp_path):
    folder = make_study(
        tmp_path, "s", {"seed": [1, 2]}, missing=lambda run: "offline" if run["seed"] == 1 else None
    )
    assert [row["seed"] for row in rows(folder / "metrics.csv")] == ["2"]
    assert {row["seed"] for row in rows(folder / "curves.csv")} == {"2"}
    listed = json.loads((folder / "study.json").read_text())["runs"]
    assert [run["missing"] for run in listed] == ["offline", None]


def test_skew_is_the_largest_holders_share_and_ignores_empty_classes():
    assert skew(np.array([[9, 2, 0], [1, 2, 0]])) == pytest.approx((90 + 50) / 2)


def test_a_shared_split_is_stored_once_under_what_tells_it_apart(tmp_path):
    vary = {"weights": ["random", "imagenet"], "clients": [2, 3], "method": ["nn", "central"]}
    splits = read_csv(make_study(tmp_path, "s", vary) / "splits.csv")
    assert splits["split"].value_counts().to_dict() == {
        "alpha 0.1, seed 90, clients 2": 20,
        "alpha 0.1, seed 90, clients 3": 30,
    }


def test_names_round_trip_and_never_start_a_formula(tmp_path):
    names = [*HOSTILE, "@a", "-1+2", "-1.5", 'two,\n"lines"']
    folder = make_study(tmp_path, "007", {"=axis": names}, classes=names)
    metrics = read_csv(folder / "metrics.csv")
    assert metrics["=axis"].tolist() == names
    assert set(metrics["study"]) == {"007"}
    assert read_csv(folder / "splits.csv")["class"][: len(names)].tolist() == names
    raw = [row["'=axis"] for row in rows(folder / "metrics.csv")]
    assert [cell for cell in raw if cell.startswith(("=", "@", "+", "-"))] == ["-1.5"]


def test_an_axis_named_like_an_output_column_is_refused(tmp_path):
    with pytest.raises(UserError, match=r"'mean'.*Rename"):
        collect_metrics("s", ["mean"], [], tmp_path)


def test_a_damaged_study_says_how_to_recover(tmp_path):
    (tmp_path / "study.json").write_text('{"study": ')
    with pytest.raises(DamagedFileError, match="Run the workflow again"):
        CollectedStudy.load(tmp_path)


def test_collecting_imports_nothing_heavy(pytestconfig):
    code = "import sys, oneshot_fl.report.collect; print(*sys.modules)"
    source = pytestconfig.rootpath / "src"
    loaded = subprocess.check_output([sys.executable, "-c", code], cwd=source, text=True).split()
    assert not {"matplotlib", "scipy", "torch", "snakemake"} & set(loaded)
