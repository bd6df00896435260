"""Runs that diverged or ended at chance."""

import json
import re

import numpy as np
import pytest
from checkout import tiny
from pipeline import REPORT_RULES, make_figures, run_all
from report.synthetic import make_paper_study, make_study

from oneshot_fl.api import load_study
from oneshot_fl.cli.reporting import write_partial_report
from oneshot_fl.config.load import parse_config
from oneshot_fl.errors import UserError
from oneshot_fl.papers.catalog import tabulate_table, write_report
from oneshot_fl.papers.pretraining.claims import claims
from oneshot_fl.plan.plan import Plan
from oneshot_fl.plan.report_jobs import plan_report_jobs
from oneshot_fl.report.claims import Verdict, score
from oneshot_fl.report.csvfile import read_csv
from oneshot_fl.report.findings import findings
from oneshot_fl.report.flags import flag_of
from oneshot_fl.report.study import CollectedStudy, load_studies
from oneshot_fl.report.summary import plot_study, tabulate_study
from oneshot_fl.store.results import Result, save_result
from oneshot_fl.training.exchange import count_confusion

SMALL = {"width": 4, "image_size": 16}


def flag(folder, predictions, labels, own_loss=False, curves=None, **info):
    arrays = {"confusion": count_confusion(predictions, labels)}
    arrays |= {f"curve/{name}/value": np.array(values) for name, values in (curves or {}).items()}
    info |= {"accuracy": 100 * np.mean(predictions == labels), "test_size": len(labels)}
    save_result(folder / "result", arrays, info | {"classes": list(range(labels.max() + 1))})
    return flag_of(Result(folder / "result"), [], own_loss=own_loss)[0]


def test_chance_depends_on_the_classes_shares(tmp_path):
    lopsided = np.repeat([0, 1], [900, 100])
    assert flag(tmp_path, np.zeros(1000, int), lopsided) == "at chance"  # though it scores 90%
    assert flag(tmp_path, np.repeat([0, 1], [750, 250]), lopsided) == ""  # 85%, and every 1 found
    many = np.arange(10_000) % 1000
    assert flag(tmp_path, np.where(np.arange(10_000) < 100, many, 0), many) == ""  # about 1%


def test_guessing_is_nearly_always_flagged(tmp_path):
    draw, labels = np.random.default_rng(0), np.arange(500) % 10
    flags = [flag(tmp_path, draw.integers(10, size=500), labels) for _ in range(100)]
    assert flags.count("at chance") >= 93  # two standard errors miss 2.5%


@pytest.mark.parametrize(
    ("evidence", "expected"),
    [
        ({"peak_loss": 230}, ""),
        ({"peak_loss": 231}, "diverged"),
        ({"peak_loss": 5000, "own_loss": True}, ""),
        ({"peak_loss": 2e14, "own_loss": True}, "diverged"),
        ({"curves": {"client_loss": [1e9, 2.3]}}, "diverged"),
        ({"curves": {"statistics_loss": [4000, 300]}}, ""),
        ({"curves": {"synthesis_loss": [3, np.nan]}}, "diverged"),
        ({"peak_weight": 40}, ""),
        ({"peak_weight": np.inf}, "diverged"),
    ],
)
def test_divergence_is_flagged_even_at_a_good_accuracy(tmp_path, evidence, expected):
    labels = np.arange(100) % 10
    assert flag(tmp_path, labels, labels, **evidence) == expected


def collected(plan):
    make_figures(plan, *REPORT_RULES.keys() - {"collect_metrics"})
    return read_csv(plan.root / "mine/metrics.csv").set_index(["lr", "method"])["run_flag"]


def test_a_rate_of_ten_thousand_is_flagged_in_new_results_and_in_older_ones(tmp_path):
    study = {"vary": {"lr": [0.01, 1e4]}, "methods": ["average", "central", "fedavg_oneshot"]}
    plan = run_all(tmp_path, study, **SMALL)
    flags = collected(plan)
    assert set(flags["10000"]) == {"diverged"}
    assert "diverged" not in set(flags["0.01"])

    tabulate_study(tmp_path / "mine")
    write_report(tmp_path, ["mine"], [])
    tables = {"mine/summary.md": 1, "mine/summary.tex": 1, "mine/comparison.tex": 1}
    for name, count in (tables | {"report.html": 2}).items():
        text = (tmp_path / name).read_text()
        assert len(re.findall(r"[|&>] ?diverged ?[|&<]", text)) == 3 * count
        assert "Diverged, 3 of 6 runs, left out of the means" in text
    assert list(read_csv(tmp_path / "mine/summary.csv")["seeds_diverged"]) == list("000111")

    for row in plan.studies["mine"].rows:  # as they were stored before any peak was recorded
        stored = Result(row.job.result)
        info = {key: value for key, value in stored.info.items() if not key.startswith("peak_")}
        save_result(stored.path, stored.under(""), info)
    assert collected(plan).equals(flags)


def test_a_loss_that_is_not_finite_stops_the_job_and_the_partial_report_says_so(tmp_path):
    with pytest.raises(UserError, match="Training diverged") as caught:
        run_all(tmp_path, {"methods": ["average"]}, **SMALL, lr=1e30)
    plan = Plan(parse_config(tiny({"results_dir": tmp_path}, **SMALL, lr=1e30)))
    client = next(job for job in plan.pending() if job.rule == "train_client")
    client.folder.note_attempt({"error": str(caught.value)})
    rows = plan_report_jobs(plan, tmp_path / "partial", finished_only=True)[0].drawing.arguments[
        "rows"
    ]
    assert {row["missing"] for row in rows} == {f"train_client failed. {caught.value}"}
    assert (
        "| diverged |"
        in write_partial_report(plan).with_name("mine").joinpath("summary.md").read_text()
    )


def test_a_papers_table_and_claims_mark_what_rests_on_a_diverged_run(tmp_path):
    def verdicts():
        studies = load_studies(tmp_path, ["regularization"])
        return {claim.text: score(claim, studies) for claim in claims()}

    make_paper_study(tmp_path, "regularization")
    before = verdicts()
    broken = {"regularizer": "freeze", "alpha": 0.05, "seed": 91}
    make_paper_study(
        tmp_path, "regularization", peak_loss=lambda run: 2e14 * (broken.items() <= run.items())
    )
    changed = [new for text, new in verdicts().items() if new.reason != before[text].reason]
    assert 0 < len(changed) < sum(bool(each.pairs) for each in before.values())
    assert {(each.verdict, each.reason) for each in changed} == {
        (Verdict.INCONCLUSIVE, "A run that it needs diverged, and its seed is left out.")
    }
    tabulate_table("pretraining_table5", tmp_path, ["regularization"])
    for kind in ("md", "tex"):
        assert (tmp_path / f"tables/pretraining_table5.{kind}").read_text().count(" diverged ") == 1
    cells = read_csv(tmp_path / "tables/pretraining_table5.csv")
    assert cells.loc[cells["seeds_diverged"] == "1", list(broken)].to_numpy().tolist() == [
        ["freeze", "0.05", "91"]
    ]


def test_a_diverged_run_is_in_no_mean(tmp_path):
    vary = {"alpha": [0.1, 1], "seed": [90, 91, 92], "method": ["weighted_average"]}
    found = []
    for worst in (10, 99):  # no file but the runs' own may depend on this

        def accuracy(run, worst=worst):
            return worst if (run["alpha"], run["seed"]) == (1, 91) else run["seed"] - 20

        results = tmp_path / str(worst)
        folder = make_study(
            results,
            "s",
            vary,
            accuracy,
            peak_loss=lambda run: 1e9 * (accuracy(run) == accuracy({"alpha": 1, "seed": 91})),
        )
        tabulate_study(folder)
        plot_study(folder)
        write_report(results, ["s"], [])
        shown = ("s/summary.csv", "s/comparison.csv", "s/accuracy.png", "report.html")
        found.append([(results / name).read_bytes() for name in shown])
    assert found[0] == found[1]
    assert "71.00 ± 1.41 (2 of 3 seeds; 1 diverged)" in (folder / "summary.md").read_text()
    study, collected = load_study(folder), CollectedStudy.load(folder)
    assert study.metrics.groupby("alpha")["accuracy"].mean().tolist() == [71, 71]
    assert set(study.curves["run_id"]) == set(collected.curves["run_id"]) == {0, 1, 2, 3, 5}
    assert findings(collected) == []


def test_no_accuracy_makes_a_run_diverged(tmp_path):
    """So a merely bad seed cannot be dropped."""
    labels = np.arange(100) % 10
    for predictions in ((labels + 1) % 10, np.zeros(100, int)):
        assert flag(tmp_path, predictions, labels, peak_loss=20, peak_weight=50) == "at chance"


def test_files_that_an_earlier_version_collected_say_that_they_are_unchecked(tmp_path):
    path = make_study(tmp_path, "s", {}) / "study.json"
    runs = json.loads(path.read_text())["runs"]
    del runs[0]["run_flag"]
    path.write_text(json.dumps({"study": "s", "axes": [], "runs": runs}))
    tabulate_study(path.parent)
    assert "before runs were checked" in (path.parent / "summary.md").read_text()


def test_a_cell_says_how_many_of_its_seeds_are_flagged(tmp_path):
    scores = {90: 70, 91: 10, 92: 70}
    folder = make_study(tmp_path, "s", {"seed": list(scores)}, lambda run: scores[run["seed"]])
    tabulate_study(folder)
    text = (folder / "summary.md").read_text()
    assert "50.00 ± 34.64 (1 of 3 at chance)" in text
    assert "NN ensemble, seed = 91 (10.0%, where guessing gives 10.0%)" in text
