"""FuseFL's targets and claims, on the shipped studies with planted numbers."""

import pytest
from page_check import check_page
from report.synthetic_fusefl import STUDIES, make_studies

from oneshot_fl.papers import ENTRIES
from oneshot_fl.papers.catalog import plot_figure, tabulate_table, write_report
from oneshot_fl.papers.fusefl.claims import claims
from oneshot_fl.papers.fusefl.design import DESIGN
from oneshot_fl.report.claims import Verdict, score
from oneshot_fl.report.csvfile import read_csv
from oneshot_fl.report.study import Studies, load_studies, where

FIGURES, TABLES = (
    [n for n in ENTRIES if n.startswith(f"fusefl_{kind}")] for kind in ("fig", "table")
)


def build(results, studies):
    for name in FIGURES:
        plot_figure(name, results, studies)
    for name in TABLES:
        tabulate_table(name, results, studies)
    return write_report(results, studies, [*FIGURES, *TABLES])


@pytest.fixture(scope="module")
def full(tmp_path_factory):
    results = tmp_path_factory.mktemp("fusefl")
    make_studies(results)
    build(results, STUDIES)
    return results


def scored(results, words):
    (claim,) = [claim for claim in claims() if words in claim.text]
    return score(claim, load_studies(results, STUDIES))


SVHN = {"dataset": "svhn", "alpha": "0.5"}
MIXED = {"method": "fusefl", "model": "mixed", "fusefl.adapter": "average", "alpha": "0.1"}
SIZE = {"quantity": "parameters"}
K4 = {"alpha": "0.1", "fusefl.stages": "4"}


@pytest.mark.parametrize(
    ("file", "column", "cell", "expected"),
    [
        ("table2", "mean", SVHN | {"method": "dense"}, 62),
        ("table2", "published", SVHN | {"method": "dense"}, 80.03),
        ("table2", "mean", SVHN | {"fusefl.stages": "8"}, 78),
        ("table2", "published", SVHN | {"fusefl.stages": "8"}, 89.94),
        ("table3", "mean", MIXED, 64),
        ("table3", "published", MIXED, 68.31),
        ("table_ablation", "mean", K4 | {"fusefl.calibrate": "false", "quantity": "accuracy"}, 61),
        ("table_ablation", "mean", K4 | {"fusefl.calibrate": "true", "quantity": "change"}, 2),
        ("table_costs", "mean", SIZE | {"method": "dense"}, 11_173_962),  # a CIFAR ResNet-18's
        ("table_costs", "mean", SIZE | {"method": "average"}, 5 * 11_173_962),
        ("fig2", "mean", {"quantity": "separability", "fusefl.stages": "8", "step": "8"}, 63),
        ("fig_spurious", "mean", {"method": "isolated", "spurious_clients": "2"}, 31),
        ("fig_bytes", "total_bytes", {"method": "fusefl"}, 315e6),
    ],
)
def test_each_target_holds_the_planted_numbers(full, file, column, cell, expected):
    folder = "figures" if file.startswith("fig") else "tables"
    data = read_csv(full / folder / f"fusefl_{file}.csv", numbers=[column])
    (found,) = where(data, **cell)[column].dropna()
    assert found == pytest.approx(expected, abs=0.12)


@pytest.mark.parametrize(
    ("words", "expected", "verdict"),
    [
        ("weights once does worse", 30, Verdict.HOLDS),
        ("Distilling the ensemble", 19, Verdict.HOLDS),
        ("stays above the students", 11, Verdict.HOLDS),
        ("beats one-shot averaging", 40, Verdict.HOLDS),
        ("beats DENSE", 16, Verdict.HOLDS),
        ("beats even the ensemble", 10, Verdict.HOLDS),
        ("better adapter", 5, Verdict.HOLDS),
        ("mixed depths", -1, Verdict.HOLDS),
        ("uploads no more", 0.2, Verdict.HOLDS),
        ("counting what clients download", 1.4, Verdict.FAILS),
        ("no more storage", 55.38 / 42.63, Verdict.FAILS),
        ("beyond calibration", 2, Verdict.HOLDS),
        ("is not calibrated", 1, Verdict.HOLDS),
        ("Calibrating the fused", 9, Verdict.HOLDS),
        ("of the input than an", -0.02, Verdict.HOLDS),
        ("of the label than an", 0.3, Verdict.HOLDS),
        ("classes better than an", 7, Verdict.HOLDS),
        ("classes better than those", 5.25, Verdict.HOLDS),
        ("trains alone fits", 14, Verdict.HOLDS),
        ("features than the ensemble", 3.5, Verdict.HOLDS),
        ("than calibrated isolated", 1.75, Verdict.HOLDS),
    ],
)
def test_planted_effects_are_recovered(full, words, expected, verdict):
    found = scored(full, words)
    assert found.ours.mean == pytest.approx(expected, rel=0.05)
    assert (found.verdict, found.pairs) == (verdict, 3)


def test_a_published_difference_is_the_tables_own():
    (claim,) = [claim for claim in claims() if "better adapter" in claim.text]
    convolved = 73.79 + 84.58 + 81.15 + 75.33 + 81.71 + 82.71
    averaged = 68.08 + 71.49 + 80.35 + 68.31 + 76.27 + 79.74
    assert claim.published == pytest.approx((convolved - averaged) / 6)


def test_the_shipped_studies_are_the_papers(full):
    studies = load_studies(full, STUDIES)
    assert DESIGN.setting_differences(list(studies.values())) == []
    assert DESIGN.grid_differences(studies) == []


def test_the_tables_compile_and_the_page_has_every_claim(full, compile_tables, pdf_text):
    text = pdf_text(compile_tables([full / "tables" / f"{name}.tex" for name in TABLES]))
    assert "published 97.02 98.43 98.54" in text
    page = check_page(full / "report.html")
    assert [claim.text for claim in claims() if claim.text not in page] == []


def test_a_partial_run_marks_its_gaps(tmp_path, pdf_text):
    def waiting(run):
        late = run.method == "fusefl" and run.settings["seed"] == 91
        return "not finished yet" if late or run.method == "probe" else None

    studies = ["fusefl_datasets", "fusefl_probes", "fusefl_costs"]
    make_studies(tmp_path, studies, waiting, dataset="svhn", alpha=0.1, epochs=8)
    assert "differs in" in build(tmp_path, studies).read_text()
    table = (tmp_path / "tables/fusefl_table2.md").read_text()
    assert "Not run: MNIST" in table
    assert "SVHN (ResNet-18 at width 32 or 64, 73257 training images, 5 clients, 8 local" in table
    assert "(2 of 3 seeds) | not run | not run |" in table
    assert "no result" in pdf_text(tmp_path / "figures/fusefl_fig2.pdf")
    assert "is not in this run" in pdf_text(tmp_path / "figures/fusefl_fig_spurious.pdf")
    assert "missing for seed 91" in scored(tmp_path, "beats DENSE").reason
    assert scored(tmp_path, "weights once does worse").verdict == Verdict.SAME_DIRECTION


def test_with_no_study_every_claim_says_what_it_lacks():
    assert all("is not in this run" in score(claim, Studies()).reason for claim in claims())


def test_a_mean_over_the_students_needs_them_all(tmp_path):
    make_studies(tmp_path, ["fusefl_datasets"], dataset="svhn")
    studies = load_studies(tmp_path, STUDIES)
    records = studies["fusefl_datasets"].records
    records[:] = [record for record in records if record["columns"]["method"] != "adi"]
    (claim,) = [claim for claim in claims() if "Distilling the ensemble" in claim.text]
    assert score(claim, studies).reason == "This run has no cell with method adi."
