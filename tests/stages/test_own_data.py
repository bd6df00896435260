"""A manifest with real sites, unbalanced classes and hostile names, from its file to the report."""

import csv
import shutil
import subprocess

import numpy as np
import pytest
from digit_files import write_digits
from page_check import check_page
from pipeline import make_figures, maker, results, run_all
from sklearn.metrics import balanced_accuracy_score, confusion_matrix

from oneshot_fl.report.csvfile import read_csv
from oneshot_fl.store.results import Result

pytestmark = pytest.mark.slow

NAMES = ["<script>", "=1+1", "a_b&c%"]
SIZES = [60, 25, 15]


@pytest.fixture(scope="module")
def plan(tmp_path_factory):
    folder, rows = tmp_path_factory.mktemp("own"), [("path", "label", "client")]
    for digit, size in enumerate(SIZES):
        write_digits(folder, [digit], size)
        sites = ["north"] * size if digit == 2 else ["north", "south"] * size
        rows += [(f"{digit}/{n:03}.png", NAMES[digit], sites[n]) for n in range(size)]
    rows.append(("9/000.png", "rare", "tiny"))  # a site of one image, so with no hold-out
    write_digits(folder, [9], 1)
    with (folder / "m.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    top, sizes = {"datasets": {"own": {"path": folder / "m.csv"}}}, {"train_size": None}
    study = {"methods": ["average", "fens", "gaussian_head"], "vary": {"alpha": [0.1, 1]}}
    sizes |= {"test_size": None, "image_size": 32, "fens.rounds": 3}
    plan = run_all(folder / "out", study, top=top, dataset="own", partition="natural", **sizes)
    make_figures(plan)
    return plan


def test_the_sites_are_the_clients_and_alpha_makes_no_rows(plan):
    metrics = read_csv(plan.root / "mine/metrics.csv")
    assert metrics[["clients", "alpha"]].to_numpy().tolist() == [["3", ""]] * 3
    counts = results(plan)[0]["class_counts"]
    assert (counts > 0).tolist() == [[1, 1, 1, 0], [1, 1, 0, 0], [0, 0, 0, 1]]
    assert (plan.root / metrics["result_folder"][2] / "final.safetensors").exists()


def test_balanced_accuracy_and_confusion_are_scikit_learns(plan):
    ensemble = Result(maker(plan.studies["mine"].rows[0].job, "ensemble").result)
    true, predicted = ensemble["test_labels"], ensemble["final/test"].mean(axis=0).argmax(-1)
    row = read_csv(plan.root / "mine/metrics.csv", ["accuracy", "balanced_accuracy"]).iloc[0]
    assert row["balanced_accuracy"] == pytest.approx(100 * balanced_accuracy_score(true, predicted))
    assert row["balanced_accuracy"] != pytest.approx(row["accuracy"])
    pairs, ours = read_csv(plan.root / "mine/confusion.csv"), np.zeros((4, 4), int)
    for _, one, other, count in pairs[pairs["run_id"] == row["run_id"]].to_numpy():
        ours[NAMES.index(one), [*NAMES, "rare"].index(other)] = int(count)
    np.testing.assert_array_equal(ours, confusion_matrix(true, predicted, labels=range(4)))


def test_names_stay_text_in_csv(plan):
    for name in ("confusion", "classes", "splits"):
        with (plan.root / f"mine/{name}.csv").open(newline="") as file:
            cells = {cell for row in csv.reader(file) for cell in row}
        assert {"<script>", "'=1+1", "a_b&c%"} <= cells
        assert "=1+1" not in cells


def test_the_page_shows_the_names_as_text_and_says_that_a_test_split_was_made(plan):
    assert "<script" not in (plan.root / "report.html").read_text()
    text = check_page(plan.root / "report.html")
    assert all(name in text for name in NAMES)
    assert "It has no test split, so 20 of its 101 images were set aside" in text


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_names_stay_text_in_latex(plan, tmp_path):
    shutil.copy(plan.root / "mine/classes.tex", tmp_path)
    preamble = r"\documentclass{article}\usepackage{booktabs,graphicx,longtable}"
    (tmp_path / "a.tex").write_text(preamble + r"\begin{document}\input{classes}\end{document}")
    subprocess.run(["pdflatex", "-halt-on-error", "a.tex"], cwd=tmp_path, check=True)
    text = subprocess.check_output(["pdftotext", "a.pdf", "-"], cwd=tmp_path, text=True)
    assert all(name in text for name in ("<script>", "=1+1", "b&c%"))  # TeX draws `_` as a rule
