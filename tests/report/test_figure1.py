"""The README's figure: the report's points beside ours, from the archives in docs/figure1."""

import pytest
from checkout import ROOT
from planning import command
from report.synthetic import make_paper_study

from oneshot_fl.papers.catalog import plot_figure, write_report
from oneshot_fl.report.csvfile import read_csv

NAME, COMMITTED = "pretraining_fig1", ROOT / "docs/figure1"


def cells(results):
    data = read_csv(results / f"figures/{NAME}.csv", numbers=["mean"])
    return data.set_index(["method", "weights", "alpha"])


def test_the_archives_give_the_committed_numbers_and_scorecard(tmp_path):
    command("report", "--results", *sorted(COMMITTED.glob("*.zip")), "--out", tmp_path)
    for file in (f"figures/{NAME}.csv", "tables/scorecard.md"):
        assert (tmp_path / file).read_text() == (COMMITTED / file.split("/")[1]).read_text()
    assert (
        "50000 training images, 20 clients, 60 local epochs, 1 seed"
        in (tmp_path / "tables/scorecard.md").read_text()
    )
    manual = (ROOT / "docs/results.md").read_text()
    measured = cells(tmp_path)["mean"].dropna()
    assert len(measured) == 4 and all(f"{accuracy:.2f}" in manual for accuracy in measured)


def test_the_published_points_stand_beside_ours_on_cifar10_alone(tmp_path, pdf_text):
    for dataset in ("cifar10", "svhn"):
        make_paper_study(tmp_path / dataset, "heterogeneity", {"dataset": [dataset], "seed": [90]})
        plot_figure(NAME, tmp_path / dataset, ["heterogeneity"])
    published = cells(tmp_path / "cifar10")["published"]
    pretrained = (69.18 + 63.82 + 69.08) / 3  # Table V
    expected = [57.63, 57.63 + 10.48, pretrained, pretrained + 10.04]
    assert published["nn"].astype(float).tolist() == pytest.approx(expected)
    assert set(published["fedadam"]) == {""}
    assert "after 500 epochs" in pdf_text(tmp_path / f"cifar10/figures/{NAME}.pdf")
    assert "published" not in cells(tmp_path / "svhn")


def test_figure_1s_cells_alone_score_the_claims_on_resnet18(tmp_path):
    make_paper_study(tmp_path, "heterogeneity", {"method": ["nn"]}, settings={"epochs": 60})
    write_report(tmp_path, ["heterogeneity"], [])
    scores = read_csv(tmp_path / "tables/scorecard.csv", numbers=["ours"]).dropna(subset="ours")
    assert scores["ours"].tolist() == pytest.approx([0, 10, 58, 68], abs=0.12)
    assert (
        scores["verdict"].tolist() == ["same direction at this scale"] * 2 + ["not comparable"] * 2
    )
