"""Declared figures and tables, on studies with planted numbers."""

import re
from statistics import mean, stdev
from unittest.mock import patch

import pytest
import yaml
from checkout import tiny
from matplotlib import get_data_path
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager
from planning import pretend_to_run
from report.synthetic import HOSTILE, SEEDS, make_study

from oneshot_fl.cli.reporting import redraw_report
from oneshot_fl.config import keys, plugins, registry
from oneshot_fl.config.load import merge, parse_config
from oneshot_fl.config.targets import Target
from oneshot_fl.errors import UserError
from oneshot_fl.methods import METHODS
from oneshot_fl.papers.catalog import plot_figure, read_choices, tabulate_table, write_report
from oneshot_fl.plan.goals import figure_goals
from oneshot_fl.plan.plan import Plan
from oneshot_fl.plan.report_jobs import plan_report_jobs, plugins_to_load
from oneshot_fl.report import charts
from oneshot_fl.report.appearance import shown_as
from oneshot_fl.report.captions import caption_of
from oneshot_fl.report.csvfile import read_csv
from oneshot_fl.report.notes import tuning_warnings
from oneshot_fl.report.study import CollectedStudy
from oneshot_fl.report.summary import tabulate_study
from oneshot_fl.report.view import numbers_of, views_of
from oneshot_fl.stages.reports import draw

GRID = {"nn.hidden": [4, 8], "alpha": [1, 0.01, 0.1], "seed": SEEDS}
GRID["method"] = ["average", "nn", "central"]
DIVERGES = {"method": "nn", "nn.hidden": 8, "alpha": 0.01, "seed": 91}


def accuracy(run):
    own = {"average": 0, "nn": 2 * (run["nn.hidden"] or 0), "central": 40}[run["method"]]
    return 40 + own + 10 * (run["alpha"] or 0) + (run["seed"] - 90) ** 2


def over_seeds(method, alpha, hidden=None, seeds=SEEDS):
    run = {"method": method, "alpha": alpha, "nn.hidden": hidden}
    values = [accuracy(run | {"seed": seed}) for seed in seeds]
    return pytest.approx([mean(values), stdev(values)])


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    def peak_loss(run):
        return 1e9 * (DIVERGES.items() <= run.items())

    folder = make_study(
        tmp_path_factory.mktemp("results"), "s", GRID, accuracy, peak_loss=peak_loss
    )
    return CollectedStudy.load(folder)


def declared(text):
    return {"study": "s"} | yaml.safe_load(f"{{{text}}}")


def views(study, text):
    return views_of(Target(**declared(text)), study)


def drawn(study, text):
    return [ax for ax, _ in charts.draw(Figure(), views(study, text), [])]


def cell(frame, **values):
    (found,) = frame[(frame[list(values)] == list(values.values())).all(axis=1)].to_dict("records")
    return found


def test_a_line_joins_the_means_in_order_and_leaves_a_diverged_run_out(study):
    text = "kind: line, x: alpha, hue: method, where: {nn.hidden: 8}"
    cells = numbers_of(views(study, text))
    hit = cell(cells, method="nn", alpha="0.01")
    assert [hit["mean"], hit["std"]] == over_seeds("nn", 0.01, 8, [90, 92])
    assert (hit["seeds"], hit["planned"], hit["seeds_diverged"]) == (2, 3, 1)
    (ax,) = drawn(study, text)
    assert [tick.get_text() for tick in ax.get_xticklabels()] == ["0.01", "0.1", "1"]
    lines = [list(line.get_ydata()) for line in ax.lines if len(line.get_ydata()) == 3]
    assert lines[0] == pytest.approx([41 + 2 / 3 + 10 * alpha for alpha in (0.01, 0.1, 1)])
    assert len(lines) == 2
    (level,) = [line for line in ax.lines if line.get_linestyle() == "--"]
    assert level.get_ydata()[0] == pytest.approx(81 + 2 / 3)


def test_names_are_not_joined_and_bars_start_at_zero(study):
    text = "x: method, where: {nn.hidden: 4, alpha: 1, method: [nn, average]}"
    (ax,) = drawn(study, f"kind: line, {text}")
    assert max(len(line.get_xdata()) for line in ax.lines) == 1
    (ax,) = drawn(study, f"kind: bar, {text}")
    assert [bar.get_height() for bar in ax.patches] == pytest.approx([59 + 2 / 3, 51 + 2 / 3])
    assert ax.get_ylim()[0] == 0


@pytest.mark.parametrize(
    "text",
    [
        "x: alpha, y: nn.hidden",
        "x: alpha, y: nn.hidden, hue: accuracy",
        "col: alpha, row: nn.hidden, y: accuracy",
    ],
)
def test_a_heatmap_has_each_mean_at_its_place_with_its_spread(study, text):
    (ax,) = drawn(study, f"kind: heatmap, {text}, where: {{method: nn}}")
    assert ax.images[0].get_array()[0].tolist() == pytest.approx([49.767, 50.667, 59.667], abs=1e-3)
    assert [tick.get_text() for tick in ax.get_yticklabels()] == ["4", "8"]
    texts = {each.get_position(): " ".join(each.get_text().split()) for each in ax.texts}
    assert texts[2, 1] == "67.7 ± 2.1"
    assert texts[0, 1] == "58.1 ± 2.8 (2 of 3 seeds; 1 diverged)"


def test_a_scatter_and_a_curve_hold_their_measures(study):
    text = "kind: scatter, x: upload_bytes, hue: [method, nn.hidden], col: alpha"
    found = cell(numbers_of(views(study, text)), method="central", alpha="0.1")
    assert [found["mean"], found["std"]] == over_seeds("central", None)
    assert found["upload_bytes"] == 894e6
    text = "kind: curve, y: client_accuracy, hue: alpha, where: {method: nn, nn.hidden: 8}"
    last = cell(numbers_of(views(study, text)), alpha="0.01", step=40)
    assert [last["mean"] - 10, last["std"]] == over_seeds("nn", 0.01, 8, [90, 92])


def test_an_average_is_taken_within_each_seed_and_a_change_is_paired_by_seed(study):
    cells = numbers_of(views(study, "kind: table, row: [method, nn.hidden], average: alpha"))
    whole, hit = (cell(cells, **{"method": "nn", "nn.hidden": hidden}) for hidden in "48")
    assert [whole["mean"], whole["std"]] == over_seeds("nn", 0.37, 4)
    assert [hit["mean"], hit["std"]] == over_seeds("nn", 0.37, 8, [90, 92])
    text = "kind: bar, x: nn.hidden, hue: alpha, y: change, where: {method: nn}"
    changes = numbers_of(views(study, text + ", baseline: {method: average}"))
    assert changes["mean"].tolist() == pytest.approx([8, 16] * 3)
    assert changes["std"].max() < 1e-9


@pytest.mark.parametrize("kind", ["line", "bar"])
def test_a_method_that_ignores_x_changes_from_the_baseline_at_each_value(study, kind):
    text = "x: alpha, y: change, hue: method, where: {nn.hidden: 4}, baseline: {method: average}"
    shown = views(study, f"kind: {kind}, {text}")
    changes = numbers_of(shown).query("method == 'central'")
    assert changes["mean"].tolist() == pytest.approx([39.9, 39, 30])
    assert "dashed" not in caption_of(shown)


def test_a_table_has_the_marks_of_the_comparison_and_fits_a_column(study, compile_tables):
    results = study.folder.parent
    tabulate_study(study.folder)
    main = declared("kind: table, row: [method, nn.hidden], col: alpha")
    turned = main | {"row": "alpha", "col": main["row"]}
    for name, target in {"main": main, "turned": turned}.items():
        tabulate_table(name, results, ["s"], None, {name: target})
    ours, other, theirs = (
        read_csv(results / f"{name}.csv").set_index(["method", "nn.hidden", "alpha"]).sort_index()
        for name in ("tables/main", "tables/turned", "s/comparison")
    )
    tests = ["mean", "standing", "p_holm"]
    assert ours[tests].equals(theirs[tests]) and other[tests].equals(theirs[tests])
    text = (results / "tables/main.md").read_text()
    assert (
        "| NN ensemble | 8 | 58.10 ± 2.83 (2 of 3 seeds; 1 diverged) | **58.67 ± 2.08** |" in text
    )
    assert "not ranked: Centralized" in text
    pdf = compile_tables([results / "tables/main.tex", results / "tables/turned.tex"], "twocolumn")
    assert "Overfull" not in pdf.with_suffix(".log").read_text(errors="replace")


def test_a_method_that_ignores_a_condition_stands_under_each_of_its_values(study):
    (view,) = views(study, "kind: table, row: [alpha, method, nn.hidden]")
    assert view.cells["method"].tolist() == ["average", "nn", "nn", "central"] * 3
    assert view.cells["alpha"].tolist() == ["0.01"] * 4 + ["0.1"] * 4 + ["1"] * 4


def test_an_averaged_table_tests_each_seeds_mean(tmp_path):
    def noisy(run):  # the gaps of each seed differ, and their mean is 5 at every seed
        gap = 5 + (run["seed"] - 91) * {1: 9, 2: -9}[run["alpha"]]
        return 60 + gap * (run["method"] == "nn")

    make_study(tmp_path, "s", {"alpha": [1, 2], "seed": SEEDS, "method": ["nn", "fens"]}, noisy)
    for more, standing in (("average: alpha", "worse"), ("where: {alpha: 1}", "not told apart")):
        tabulate_table(
            "t", tmp_path, ["s"], None, {"t": declared(f"kind: table, row: method, {more}")}
        )
        assert read_csv(tmp_path / "tables/t.csv")["standing"].tolist() == ["best", standing]


def test_a_caption_says_what_is_shown_on_which_data_over_how_many_seeds(study):
    text = "kind: line, x: alpha, hue: nn.hidden, where: {method: nn, seed: [90, 92]}"
    with shown_as({"labels": {"nn": "Ours", "nn.hidden": "H"}}, [study]):
        assert caption_of(views(study, text)) == (
            "Test accuracy (%) of Ours against α, by H, on CIFAR-10 (ResNet-18, 50000 training "
            "images, 20 clients, 500 local epochs), as mean ± standard deviation over 2 seeds."
        )


@pytest.mark.filterwarnings("ignore:Glyph")
def test_a_page_has_the_targets_first_one_label_for_each_name_and_no_paper(tmp_path, pdf_text):
    vary = {"alpha": [0.1, 100], "method": ["average", "nn"], "seed": [90, 91]}
    make_study(tmp_path, "s", vary)
    targets = {"skew": declared("kind: line, x: alpha, hue: method") | {"caption": HOSTILE[0]}}
    targets["main"] = declared("kind: table, row: method, col: alpha")
    labels = {"nn": "Ours", "alpha": "skew β", "alpha=100": "IID"}
    write_report(tmp_path, ["s"], [], {"labels": labels, "width": 3.25}, targets)
    page = redraw_report(tmp_path, [], []).read_text()  # which knows them from report.json alone
    assert page.index('id="skew"') < page.index('id="main"') < page.index('id="studies"')
    assert HOSTILE[0] not in page and "&lt;script&gt;" in page
    texts = [re.sub(r"<style>.*</style>|<[^>]*>", " ", page, flags=re.DOTALL)]
    texts += [pdf_text(tmp_path / f"{name}.pdf") for name in ("figures/skew", "s/accuracy")]
    texts += [
        (tmp_path / f"{n}.md").read_text() for n in ("tables/main", "s/summary", "s/comparison")
    ]
    for text in texts:
        assert all(word in text for word in ("Ours", "Ensemble", "IID", "kew β"))
        assert not re.search(
            r"\bnn\b|\baverage\b(?! over)|NN ensemble|α|alpha|Limozin|FuseFL|paper", text
        )
    pdf = (tmp_path / "figures/skew.pdf").read_bytes()
    assert float(re.search(rb"/MediaBox \[ 0 0 (\S+)", pdf)[1]) == pytest.approx(3.25 * 72)


@pytest.mark.parametrize(
    ("counts", "warns"),
    [
        ({"average": 1, "nn": 3}, False),
        ({"average": 2, "nn": 4, "fens": 4}, False),
        ({"average": 1, "nn": 3, "fens": 1}, True),
        ({"average": 2, "nn": 1}, True),
        ({"average": 2, "size_weighted": 1}, True),
    ],
)
def test_only_a_method_with_something_to_tune_can_be_short_of_candidates(tmp_path, counts, warns):
    records = [
        {"columns": {"method": name}, "candidates": count}
        | {"settings": {key: 1 for key in keys.DEFAULTS if key.startswith(f"{name}.")}}
        for name, count in counts.items()
    ]
    assert (
        bool(tuning_warnings([CollectedStudy("s", [], records, tmp_path, tuned=["lr"])])) == warns
    )


def planned(folder, targets, **top):
    study = {"methods": ["average", "nn"], "vary": {"alpha": [0.1, 1], "nn.hidden": [4, 8]}}
    study["tune"] = {"nn.lr": [0.1, 0.01]}
    own = {"results_dir": folder, "run": ["s"], "studies": {"s": study}, "targets": targets}
    return Plan(parse_config(merge({}, tiny(own, top, alpha=None))))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("kind: line, x: alpah, hue: method", "no column `alpah`. Did you mean `alpha`"),
        ("kind: line, x: lr, hue: method", "no column `lr`. Add it to its `vary`"),
        ("kind: line, x: alpha, y: acuracy", "not a measure. Did you mean `accuracy`"),
        (
            "kind: line, x: alpha, hue: method",
            r"varies nn.hidden \(4, 8\).*`where: {nn.hidden: 4}`",
        ),
        ("kind: line, x: nn.hidden, col: alpha", "varies method"),
        ("kind: table, row: [method, nn.hidden]", "varies alpha.*`average: alpha`"),
        ("kind: scatter, x: alpha", "`alpha` is not a measure"),
        ("kind: bar, x: accuracy", "is a measure, where a setting belongs"),
        ("kind: bar, x: nn.lr", "is tuned"),
        ("kind: bar, x: method, where: {alpha: 0.5}", "has alpha 0.5. Choose from: 0.1, 1"),
        ("kind: bar, x: method, hue: method", "in two places"),
        ("kind: bar, x: method, y: change", "go together"),
        ("kind: curve, y: client_los", "Did you mean `client_loss`"),
        ("kind: heatmap, x: alpha", "is declared as in"),
        ("kind: lines, x: alpha", "Did you mean `line`"),
        ("kind: line, study: mien", "Did you mean `mine`"),
        ("kind: line, colour: method", "is not a known key"),
    ],
)
def test_a_mistake_is_refused_when_planning_with_its_fix(tmp_path, text, message):
    with pytest.raises(UserError, match=f"targets.t.*{message}"):
        plan_report_jobs(planned(tmp_path, {"t": declared(text)}), tmp_path)


@pytest.mark.parametrize("name", ["report", "all", "pretraining_fig1", "../x", "a b"])
def test_a_name_that_is_taken_or_no_file_name_is_refused(tmp_path, name):
    with pytest.raises(UserError, match=r"Choose another|use letters"):
        plan_report_jobs(planned(tmp_path, {name: declared("kind: bar, x: method")}), tmp_path)


def changed(before, after):
    def names(plan):
        drawings = {
            (job.rule, job.name, job.drawing.recipe) for job in plan_report_jobs(plan, plan.root)
        }
        return drawings | {(job.rule, job.name, job.code.now()) for job in plan.jobs()}

    old = names(before)
    return {(rule, name) for rule, name, _ in names(after()) - old}


def test_editing_a_declaration_redraws_it_and_the_page_and_nothing_else(tmp_path):
    line = declared("kind: line, x: alpha, hue: method, where: {nn.hidden: 4}")
    targets = {"a": line, "b": line}
    edited = targets | {"a": line | {"where": {"nn.hidden": 8}}}
    plan = planned(tmp_path, targets)
    assert changed(plan, lambda: planned(tmp_path, edited)) == {
        ("plot_figure", "a"),
        ("report", "report"),
    }
    (goal,) = [goal for goal in figure_goals(plan) if goal.name == "a"]
    assert [row.run.columns["nn.hidden"] for row in goal.rows] == [None, 4, None, 4]


PLUGIN = """
from oneshot_fl.api import Outcome, register_figure, register_method

@register_method("first")
def first(ensemble):
    return Outcome.of(ensemble.test_logits[0].argmax(-1), ensemble.test_labels, 0)

@register_figure("worst")
def worst(study, figure, label):
    lowest = study.metrics.groupby("method")["accuracy"].min()
    figure.subplots().barh([label("method", name) for name in lowest.index], lowest)
    return lowest.reset_index()
"""


def test_a_plug_in_draws_a_target_and_editing_it_trains_nothing(tmp_path, pdf_text):
    def with_plugin(text):
        (file := tmp_path / "mine.py").write_text(text)
        studies = {"s": {"methods": ["average", "first"], "tune": None}}
        return planned(
            tmp_path, {"t": declared("kind: worst")}, plugins=[str(file)], studies=studies
        )

    with patch.dict(METHODS), patch.dict(registry.PLUGINS), patch.dict(plugins._loaded):
        plan = with_plugin(PLUGIN)
        assert plugins_to_load(plan)
        pretend_to_run(plan.jobs())
        for job in plan_report_jobs(plan, tmp_path):
            if job.rule in ("collect_metrics", "plot_figure", "report"):
                draw(job)
        edited = changed(plan, lambda: with_plugin(PLUGIN.replace(".min()", ".max()")))
        with_plugin(PLUGIN.replace("return lowest.reset_index()", "return figure"))
        with pytest.raises(UserError, match="return a DataFrame"):
            plot_figure("other", tmp_path, ["s"], None, {"other": declared("kind: worst")})
    assert edited == {("plot_figure", "t"), ("report", "report")}
    runs = read_csv(tmp_path / "s/metrics.csv", ["accuracy"])
    lowest = read_csv(tmp_path / "figures/t.csv", ["accuracy"]).set_index("method")["accuracy"]
    assert lowest["first"] == runs["accuracy"][runs["method"] == "first"].min()
    assert "Ensemble" in pdf_text(tmp_path / "figures/t.pdf")
    redraw_report(tmp_path, [], [], tmp_path / "out")  # without the plug-in, it keeps the figure
    assert (tmp_path / "out/figures/t.pdf").read_bytes() == (
        tmp_path / "figures/t.pdf"
    ).read_bytes()


def test_the_choices_that_are_shared_hold_no_path_of_a_font(tmp_path):
    make_study(tmp_path, "s", {})
    font = f"{get_data_path()}/fonts/ttf/DejaVuSerif.ttf"
    with patch.object(fontManager, "ttflist", [*fontManager.ttflist]):
        write_report(tmp_path, ["s"], [], {"font": font, "font_size": 8})
    assert read_choices(tmp_path)["figures"] == {"font_size": 8}
