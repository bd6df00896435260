"""The comparison table, against SciPy and hand calculations."""

import numpy as np
import pytest
from report.synthetic import HOSTILE, make_study
from scipy.stats import ttest_rel

from oneshot_fl.report.csvfile import read_csv
from oneshot_fl.report.summary import tabulate_study

SCORES = {  # seeds differ by far more than methods do, so that only a paired test tells them apart
    "nn": [50, 60, 70, 80],
    "fens": [49, 59.1, 68.9, 79],
    "average": [49.7, 58.5, 69, 78.6],  # p = 0.03: worse alone, and not among three
    "regmean": [52, 55, 71, 78],
    "central": [90, 91, 92, 93],
}


def tabulated(folder, vary=None, **options):
    vary = {"seed": [0, 1, 2, 3], "method": list(SCORES)} | (vary or {})
    options.setdefault("accuracy", lambda run: SCORES[run["method"]][run["seed"]])
    tabulate_study(study := make_study(folder, "s", vary, **options))
    cells = read_csv(study / "comparison.csv", ["mean", "p_value", "p_holm"])
    return cells, (study / "comparison.md").read_text(encoding="utf-8")


def test_the_marks_follow_a_paired_test_with_holms_correction_over_all_pairs(tmp_path):
    cells, text = tabulated(tmp_path, test_size=10**6)  # whose own error is then slight
    plain = [ttest_rel(SCORES["nn"], SCORES[name]).pvalue for name in list(SCORES)[1:4]]
    assert plain[0] < plain[1] < 0.05 < 2 * plain[1] < plain[2]
    assert list(cells["p_value"][1:4]) == pytest.approx(plain, rel=0.02)
    assert list(cells["p_holm"][1:3]) == pytest.approx(list(cells["p_value"][1:3] * [6, 5]))
    assert list(cells["standing"]) == ["best", "worse", "not told apart", "not told apart", ""]
    assert "| NN ensemble | **65.00 ± 12.91** | 894 MB | 0 B | 1 |" in text
    assert "| FENS | 64.00 ± 12.88 |" in text and "| Ensemble | 63.95 ± 12.56† |" in text
    assert "not ranked: Centralized" in text and "too few" not in text


@pytest.mark.parametrize(("samples", "standing"), [(1, "not told apart"), (20, "worse")])
def test_a_gap_that_is_the_same_at_every_seed_must_be_more_than_a_few_samples(
    tmp_path, samples, standing
):
    vary = {"seed": [0, 1, 2], "method": ["nn", "fens"]}
    cells, _ = tabulated(
        tmp_path,
        vary,
        test_size=200,
        accuracy=lambda run: 80 - samples / 2 * (run["method"] == "fens"),
    )
    assert list(cells["standing"]) == ["best", standing]


def test_a_cell_with_a_diverged_run_is_not_ranked_however_good_its_other_seeds(tmp_path):
    cells, text = tabulated(
        tmp_path, peak_loss=lambda run: 1e9 * ((run["method"], run["seed"]) == ("fens", 0))
    )
    assert cells["mean"][1] == pytest.approx(69) and cells["mean"][1] > cells["mean"][0]
    assert list(cells["standing"][:2]) == ["best", ""] and np.isnan(cells["p_value"][1])
    assert "| FENS | 69.00 ± 9.95 (3 of 4 seeds; 1 diverged) |" in text
    assert "with a diverged run is not ranked" in text and "not ranked: Centralized." in text


def test_too_few_seeds_are_said_and_a_method_cannot_win_by_lacking_the_hard_ones(tmp_path):
    cells, text = tabulated(tmp_path / "two", {"seed": [0, 1]})
    assert "too few seeds to tell" in text and "†" not in text and cells["p_value"].isna().all()
    cells, text = tabulated(
        tmp_path / "gaps", missing=lambda run: "no" * (run["method"] == "fens" and run["seed"] < 2)
    )
    assert list(cells["standing"][:2]) == ["best", "too few seeds"]
    assert cells["mean"][1] > cells["mean"][0] and "(2 of 4 seeds)‡" in text


def test_conditions_are_columns_and_a_methods_own_settings_are_rows(tmp_path):
    vary = {"nn.hidden": [4, 8], "alpha": [0.1, 1], "method": ["nn", "fens", "central"]}

    def accuracy(run):
        return 50 + 5 * ((run["method"], run["alpha"]) == ("fens", 1)) + (run["nn.hidden"] or 0) / 2

    _, text = tabulated(tmp_path, vary, accuracy=accuracy)
    lines = [line.split(" | ")[:3] for line in text.replace(" ± 0.00", "").splitlines()[2:8]]
    assert lines[:1] + lines[2:] == [
        ["| method", "α = 0.1", "α = 1"],
        ["| NN ensemble, hidden units = 4", "52.00", "52.00"],
        ["| NN ensemble, hidden units = 8", "**54.00**", "54.00"],
        ["| FENS", "50.00", "**55.00**"],
        ["| Centralized", "50.00", "50.00"],
    ]


def test_it_compiles_at_any_size_and_with_any_names(tmp_path, compile_tables, pdf_text):
    tabulated(tmp_path / "small")
    tabulated(tmp_path / "large", {"kind": HOSTILE, "alpha": [0.1, 1], "seed": [0, 1, 2]})
    text = pdf_text(compile_tables(sorted(tmp_path.glob("*/s/comparison.tex"))))
    assert "63.95" in text and "†" in text and text.count("RegMean") == 1 + len(HOSTILE)
    assert r"\textbf{65.00" in (tmp_path / "small/s/comparison.tex").read_text()


def test_it_fits_a_column_of_a_two_column_paper(tmp_path, compile_tables):
    tabulated(tmp_path / "one")
    _, text = tabulated(tmp_path / "five", {"alpha": [1, 2, 3, 4, 5]})
    assert "| method | α = 4 | α = 5 |" in text
    pdf = compile_tables(sorted(tmp_path.glob("*/s/comparison.tex")), "twocolumn")
    assert "Overfull" not in pdf.with_suffix(".log").read_text(errors="replace")
