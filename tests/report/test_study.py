import pytest
from markdown_it import MarkdownIt
from report.synthetic import HOSTILE, SEEDS, make_study

from oneshot_fl.report.csvfile import read_csv
from oneshot_fl.report.markup import escape
from oneshot_fl.report.partition import plot_partition
from oneshot_fl.report.study import CollectedStudy
from oneshot_fl.report.style import looks
from oneshot_fl.report.summary import plot_study, study_table, tabulate_study


def test_the_table_gives_mean_and_sample_deviation_and_marks_gaps(tmp_path):
    finished = {0.1: SEEDS, 1: [90], 10: []}
    folder = make_study(
        tmp_path,
        "s",
        {"alpha": [10, 1, 0.1], "seed": SEEDS},
        accuracy=lambda run: 2 * run["seed"] - 120,
        missing=lambda run: None if run["seed"] in finished[run["alpha"]] else "offline",
    )
    table = study_table(CollectedStudy.load(folder))
    assert table.blocks[0].rows == [
        ["0.1", "NN ensemble", "62.00 ± 2.00", "3", "894 MB", "1", ""],
        ["1", "NN ensemble", "60.00 (1 of 3 seeds)", "1", "894 MB", "1", ""],
        ["10", "NN ensemble", "missing", "0", "", "", ""],
    ]
    assert "Missing, 5 of 9 runs: offline." in table.notes


@pytest.mark.parametrize(
    ("vary", "labels"),
    [
        ({}, ["NN ensemble", "1 seed."]),
        (
            {"alpha": [0.1, 1], "nn.hidden": [40, 80], "method": ["nn", "average", "central"]},
            [
                "hidden units = 40",
                "hidden units = 80",
                "Ensemble",
                "Centralized",
                "does not depend on α",
            ],
        ),
        ({"lr": [0.1, 0.2, 0.3], "width": [8, 16], "seed": SEEDS}, ["width = 16", "deviation"]),
    ],
)
def test_the_plot_names_every_series_and_panel(tmp_path, pdf_text, vary, labels):
    folder = make_study(tmp_path, "s", vary)
    plot_study(folder)
    text = pdf_text(folder / "accuracy.pdf")
    assert [label for label in labels if label not in text] == []
    pdf = (folder / "accuracy.pdf").read_bytes()
    assert b"/FontFile2" in pdf  # embedded TrueType
    assert b"/Type3" not in pdf


def test_an_axis_named_arm_keeps_its_name(tmp_path):
    table = study_table(CollectedStudy.load(make_study(tmp_path, "s", {"arm": ["a", "b"]})))
    assert table.blocks[0].header[:2] == ["arm", "method"]


def test_a_study_with_nothing_finished_says_so(tmp_path, pdf_text):
    folder = make_study(tmp_path, "s", {"alpha": [0.1, 1]}, missing=lambda run: "offline")
    for write in (plot_study, plot_partition, tabulate_study):
        write(folder)
    assert "no result" in pdf_text(folder / "accuracy.pdf")
    assert "2 of 2 runs: offline" in pdf_text(folder / "partition.pdf")
    assert read_csv(folder / "summary.csv")["seeds"].tolist() == ["0", "0"]


def test_a_large_split_thins_its_labels(tmp_path, pdf_text):
    classes = [f"kind{index}" for index in range(100)]
    folder = make_study(tmp_path, "s", {"clients": [100]}, classes=classes)
    plot_partition(folder)
    assert 10 <= pdf_text(folder / "partition.pdf").count("kind") <= 20


def test_a_thing_keeps_its_look_whatever_is_beside_it():
    crowd = looks("method", [*map(str, range(20)), "nn"])
    assert crowd["nn"] == looks("method", ["nn", "average"])["nn"]
    assert len(set(crowd.values())) == 21


@pytest.mark.filterwarnings("ignore:Glyph")
def test_names_stay_text_in_plots(tmp_path, pdf_text):
    folder = make_study(tmp_path, "$x^$", {"alpha": [1, 2], "bundle": HOSTILE}, classes=HOSTILE)
    plot_study(folder)
    plot_partition(folder)
    for name in ("accuracy", "partition"):
        text = pdf_text(folder / f"{name}.pdf")
        assert [word for word in HOSTILE[1:-1] if word not in text] == []


def test_names_stay_text_in_tables(tmp_path, pdf_text, compile_tables):
    names = [*HOSTILE, r"\input{x}", "_a_ ~~b~~ `c` #", "a---b"]
    short = make_study(tmp_path, "a_b&c%", {"bundle": names})
    long = make_study(tmp_path, "long", {"bundle": names, "alpha": [1, 2, 3, 4, 5]})
    for folder in (short, long):
        tabulate_study(folder)
    assert read_csv(short / "summary.csv")["bundle"].tolist() == names

    parser = MarkdownIt().enable(["table", "strikethrough"])
    tokens = parser.parse((short / "summary.md").read_text(encoding="utf-8"))
    parts = [child for token in tokens for child in token.children or []]
    assert {part.type for part in parts} == {"text"}
    assert set(names) <= {part.content for part in parts}

    text = pdf_text(compile_tables([short / "summary.tex", long / "summary.tex"]))
    for word in (HOSTILE[0], "=1+1", "b&c%", r"\input{x}", "*(U+4E2D)*", "a---b"):
        assert text.count(word) >= 6, word


def test_every_character_compiles(tmp_path, compile_tables, pdf_text):
    characters = map(chr, [*range(0x500), *range(0x2000, 0x2300)])
    (tmp_path / "all.tex").write_text(" ".join(map(escape, characters)), encoding="utf-8")
    text = pdf_text(compile_tables([tmp_path / "all.tex"]))
    for shown in ("[ \\ ]", "; < = > ?", "{ | }", "α β", "≤ ≥", "(U+0416)"):
        assert shown in text
