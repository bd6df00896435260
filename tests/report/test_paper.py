import pytest
from page_check import check_page
from report.synthetic import HOSTILE, PAPER, make_paper_study, make_study

from oneshot_fl.errors import UserError
from oneshot_fl.papers import ENTRIES
from oneshot_fl.papers.catalog import plot_figure, tabulate_table, write_report
from oneshot_fl.papers.pretraining.claims import claims
from oneshot_fl.report.csvfile import read_csv
from oneshot_fl.report.study import where

FIGURES, TABLES = (
    [n for n in ENTRIES if n.startswith(f"pretraining_{kind}")] for kind in ("fig", "table")
)


def build(results, studies):
    for name in FIGURES:
        plot_figure(name, results, studies)
    for name in TABLES:
        tabulate_table(name, results, studies)
    return write_report(results, studies, [*FIGURES, *TABLES])


def value(results, file, column="mean", **cell):
    folder = "figures" if file.startswith("fig") else "tables"
    data = read_csv(results / folder / f"pretraining_{file}.csv", numbers=[column])
    (found,) = where(data, **cell)[column]
    return found


@pytest.fixture(scope="module")
def full(tmp_path_factory):
    results = tmp_path_factory.mktemp("full")
    for name in PAPER:
        make_paper_study(results, name, settings={"epochs": 40})
    build(results, list(PAPER))
    return results


@pytest.mark.parametrize(
    ("file", "cell", "expected"),
    [
        ("fig1", {"column": "gap", "method": "fedadam", "weights": "random", "alpha": "1"}, 19),
        ("fig1", {"column": "gap", "method": "nn", "weights": "imagenet", "alpha": "1"}, 10),
        ("fig2", {"model": "resnet50", "alpha": "1"}, 66),
        ("fig3", {"model": "resnet50", "alpha": "1"}, 81),
        ("fig4", {"quantity": "change", "regularizer": "freeze", "alpha": "1"}, -1),
        ("fig5", {"weights": "imagenet", "alpha": "1", "step": "40"}, 72),
        (
            "fig5",
            {"weights": "random", "alpha": "1", "method": "nn", "checkpoint": "best_local"},
            64,
        ),
        (
            "fig6",
            {"quantity": "client_accuracy", "weights": "imagenet", "alpha": "1", "step": "40"},
            82,
        ),
        ("table1", {"model": "resnet8", "alpha": "0.05"}, 68),
        ("table1", {"column": "published", "model": "resnet50", "alpha": "0.1"}, 63.06),
        ("table2", {"affinity": "1"}, 54),
        ("table2", {"column": "published", "affinity": "0.01"}, 71.22),
        ("table3", {"quantity": "epochs", "weights": "random", "alpha": "1"}, 10),
        (
            "table3",
            {"column": "published", "quantity": "epochs", "weights": "random", "alpha": "1"},
            100,
        ),
        ("table4", {"weights": "random", "alpha": "1"}, 9),
        ("table4", {"column": "published", "weights": "imagenet", "alpha": "0.05"}, 17),
        ("table5", {"column": "accuracy", "regularizer": "freeze", "seed": "91"}, 64),
        ("table5", {"column": "published", "regularizer": "freeze", "seed": "91"}, 63.1),
    ],
)
def test_each_target_holds_the_planted_numbers(full, file, cell, expected):
    assert value(full, file, **cell) == pytest.approx(expected, abs=0.12)


def test_figure_1_marks_its_gaps_and_its_scale(full, pdf_text):
    text = pdf_text(full / "figures" / "pretraining_fig1.pdf")
    assert text.count("gap") == 4
    assert "20 clients, 40 local epochs, 3 seeds" in text


def test_the_tables_compile(full, compile_tables, pdf_text):
    text = pdf_text(compile_tables([full / "tables" / f"{name}.tex" for name in TABLES]))
    assert "published 68.22 57.63 54.10" in text
    assert "Skew (%)" in text


def test_the_page_opens_with_the_findings_and_says_how_the_run_differs(full):
    text = check_page(full / "report.html")
    places = map(text.index, ("What was found", "differs in epochs", "Claims scorecard"))
    assert sorted(places := list(places)) == places
    assert all(claim.text in text for claim in claims())
    assert "Test CPU" in text
    verdicts = read_csv(full / "tables" / "scorecard.csv")["verdict"].value_counts().to_dict()
    assert verdicts == {"same direction at this scale": len(claims()) - 2, "not comparable": 2}


def test_a_partial_run_marks_its_gaps_and_ignores_stale_folders(tmp_path, pdf_text):
    def offline(run):
        return "the Hub was unreachable" if run["weights"] == "imagenet" else None

    for name in PAPER:
        make_paper_study(tmp_path, name, {"alpha": [0.1], "seed": [90]}, missing=offline)
    page = build(tmp_path, ["heterogeneity", "model_size", "regularization", "affinity"])
    table1 = (tmp_path / "tables" / "pretraining_table1.md").read_text()
    assert "| 0.05 | ours | not run | not run | not run |" in table1
    assert "| 0.1 | ours | not run | 65.0" in table1
    assert "| missing | missing |" in (tmp_path / "tables" / "pretraining_table2.md").read_text()
    assert "Hub was unreachable" in pdf_text(tmp_path / "figures" / "pretraining_fig3.pdf")
    assert "checkpoints is not in" in pdf_text(tmp_path / "figures" / "pretraining_fig5.pdf")
    assert "this run lacks: resnet8, checkpoints" in page.read_text()
    verdicts = set(read_csv(tmp_path / "tables" / "scorecard.csv")["verdict"])
    assert verdicts == {"inconclusive", "not comparable"}


def test_an_added_axis_is_refused_in_place_of_the_target(tmp_path, pdf_text, caplog):
    make_paper_study(tmp_path, "regularization", {"lr": [0.1, 0.01], "alpha": [0.05]})
    plot_figure("pretraining_fig4", tmp_path, ["regularization"])
    tabulate_table("pretraining_table5", tmp_path, ["regularization"])
    assert "also varies lr" in (tmp_path / "tables" / "pretraining_table5.tex").read_text()
    assert "also varies lr" in pdf_text(tmp_path / "figures" / "pretraining_fig4.pdf")
    assert caplog.text.count("also varies lr") == 2


def test_an_unknown_target_lists_the_known_ones(tmp_path):
    with pytest.raises(UserError, match="pretraining_fig6"):
        plot_figure("fig9", tmp_path, [])


def test_a_users_page_keeps_their_names_as_text(tmp_path):
    name = "<img src=x>" + "wide" * 20
    make_study(tmp_path, name, {"weights": HOSTILE})
    text = check_page(write_report(tmp_path, [name, "not_started"], []))
    assert [word for word in (name, *HOSTILE) if word not in text] == []
    assert "no collected runs" in text
    assert "Claims scorecard" not in text


@pytest.mark.parametrize(
    ("body", "complaint"),
    [("<div style='width: 500px'>x</div>", "phone width"), ("<img src='other.png'>", "loads")],
)
def test_the_page_check_can_fail(tmp_path, body, complaint):
    (tmp_path / "page.html").write_text(f"<!doctype html>{body}")
    with pytest.raises(AssertionError, match=complaint):
        check_page(tmp_path / "page.html")
