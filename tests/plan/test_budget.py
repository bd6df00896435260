import random
import re
from itertools import compress, product
from pathlib import Path

import pandas as pd
import pytest
from checkout import ROOT, tiny
from matplotlib.figure import Figure
from planning import command, planned, pretend_to_run, saved
from report.synthetic import make_paper_study

from oneshot_fl.config.load import load_config, parse_config
from oneshot_fl.errors import UserError
from oneshot_fl.papers import ENTRIES, PAPER_TARGETS, shown_in
from oneshot_fl.papers.catalog import PAPERS, draw_entry, table_of
from oneshot_fl.plan.budget import Budget
from oneshot_fl.plan.claim_goals import ClaimGoals, claims_of
from oneshot_fl.plan.forecast import Forecast
from oneshot_fl.plan.goals import Goal, figure_goals
from oneshot_fl.plan.plan import Plan
from oneshot_fl.plan.report_jobs import plan_report_jobs
from oneshot_fl.report.claims import score
from oneshot_fl.report.study import Studies, load_studies
from oneshot_fl.stages.reports import draw

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:PULP_CBC_CMD is deprecated")]
SEEDS = [90, 91, 92]
# Twelve runs. The studies share one cell, and the clients of another.
SMALL = {
    "run": ["mine", "other"],
    "studies": {
        "mine": {"vary": {"alpha": [1], "seed": SEEDS}, "methods": ["average", "nn"]},
        "other": {"vary": {"alpha": [0.5, 1], "seed": SEEDS}, "methods": ["nn"]},
    },
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def behind(job):
    return {job}.union(*map(behind, job.after))


def worth(rows, goals, seconds, finished):
    """Of running exactly these rows: the goals complete, their seeds, and minus the time."""
    ran = set(map(id, rows))
    has = {(row.run.columns["study"], row.run.columns["seed"]) for row in rows}
    seeds = []
    for goal in goals:
        places = [(row.run.columns["study"], row.run.columns["seed"]) for row in goal.rows]
        whole = all(
            id(r) in ran for r, place in zip(goal.rows, places, strict=True) if place in has
        )
        count = len(set(SEEDS) - {seed for study, seed in places if (study, seed) not in has})
        seeds += [count] * (whole and count >= (3 if goal.compares_seeds else 2))
    jobs = set().union(*(behind(row.job) for row in rows)) - finished
    return len(seeds), sum(seeds), -sum(seconds[job] for job in jobs)


@pytest.mark.parametrize("case", range(6))
def test_the_solver_chooses_as_well_as_trying_every_subset_of_runs(case):
    draw, plan = random.Random(case), Plan(parse_config(tiny(SMALL)))
    rows = [row for study in plan.studies.values() for row in study.rows]
    # In half of the cases the seeds are alike, which the solver takes a short cut for.
    are_alike, prices = case % 2, {}
    seconds = {}
    for job in plan.jobs():
        kind = job.rule, job.settings.get("alpha"), job.settings.get("method")
        seconds[job] = prices.setdefault(kind if are_alike else job, draw.randint(0, 400_000))
    plan.finished.update(() if are_alike else behind(draw.choice(rows).job))
    cells = {}
    for row in rows:
        cells.setdefault((*map(row.run.columns.get, ("study", "alpha", "method")),), []).append(row)
    goals = [
        Goal(
            "claim",
            "",
            [r for cell in draw.sample([*cells.values()], size) for r in cell],
            size > 2,
        )
        for size in (1, 1, 2, 2, 3)
    ]
    finished = {row.job for row in rows if row.job in plan.finished}
    subsets = ([*compress(rows, mask)] for mask in product((0, 1), repeat=len(rows)))
    worths = {
        worth(s, goals, seconds, plan.finished)
        for s in subsets
        if finished <= {row.job for row in s}
    }

    def best_within(limit):
        return max(each for each in worths if -each[2] <= limit)

    exact = -best_within(0.7 * -max(worths)[2])[2]
    budget = Budget(plan, goals, seconds.__getitem__, least_seeds=2)
    for limit in (0, exact - 1, exact, 10**9):
        choice, best = budget.choose(limit / 3600), best_within(limit)
        assert worth(choice.rows, goals, seconds, plan.finished) == best
        said = len(choice.complete), sum(map(len, choice.complete.values()))
        assert (*said, -budget.cost(choice.jobs)) == best
        assert finished <= {row.job for row in choice.rows}


def names(jobs):
    return {(job.rule, job.name) for job in jobs}


def gpu_hours(plan):
    return sum(map(Forecast(plan.reused(), "cuda").gpu_seconds, plan.pending())) / 3600


def test_the_overlay_runs_the_choice_which_comes_out_complete_and_is_reused(monkeypatch):
    run = ["model_size", "resnet8", "affinity"]
    own = {"results_dir": "own", "run": run, "override": {"clients": 2, "lr": "5e-3"}}
    own["studies"] = {"resnet8": {"set": {"norm": None}}}
    mine, choices, choose = saved(Path("mine.yaml"), own), [], Budget.choose
    monkeypatch.setattr(
        Budget, "choose", lambda *given: choices.append(choose(*given)) or choices[-1]
    )
    whole = planned(mine)
    limit = round(0.35 * gpu_hours(whole))
    said = command("plan", "--configfile", mine, "--budget", limit)
    overlay = Path(f"budget-{limit}.yaml")
    plan, (choice,) = planned(overlay), choices
    assert names(plan.pending()) == names(choice.jobs) < names(whole.jobs())
    assert names(planned(mine, overlay).pending()) == names(choice.jobs)
    assert plan.root == Path("own") and 0.8 * limit < gpu_hours(plan) <= limit

    pretend_to_run(plan.pending())
    for job in plan_report_jobs(planned(overlay), plan.root):
        if job.rule == "collect_metrics":
            draw(job)
    studies = load_studies(plan.root, [*plan.studies])
    complete = {goal.name: seeds for goal, seeds in choice.complete.items()}
    listed, left_out = said.split("Left out")
    for claim in claims_of(whole):
        scored = score(claim, studies)
        has_interval = scored.pairs > 1 and "missing" not in scored.reason
        has_interval &= scored.verdict != "not comparable"
        assert has_interval == (claim.text in complete), (claim.text, scored.reason)
        assert claim.text in (listed if has_interval else left_out)
        assert not has_interval or scored.pairs == len(complete[claim.text])
    targets = [goal.name for goal in figure_goals(whole)]
    gaps = {name: (drawn(name, studies)["seeds"] < 2).any() for name in targets}
    assert gaps == {name: name not in complete for name in targets}
    assert {*gaps.values()} == {True, False}
    assert {goal.kind for goal in choice.complete} == {"figure", "claim"}

    command("plan", "--configfile", mine, "--budget", limit, "--out", "more.yaml")
    more = planned(Path("more.yaml"))
    assert names(plan.jobs()) < names(more.jobs())
    assert names(more.pending()).isdisjoint(names(plan.jobs())) and gpu_hours(more) <= limit
    assert len(choices[1].complete) > len(choice.complete)


def drawn(target, studies):
    if ENTRIES[target].is_table:
        return table_of(target, ENTRIES[target], studies).data
    return draw_entry(Figure(), target, ENTRIES[target], studies, [])


def test_a_figure_that_shows_part_of_a_study_reads_just_that_part(tmp_path):
    narrowed, made = [], {}
    for target, (name, *_) in PAPER_TARGETS.items():
        if not target.startswith("pretraining"):
            continue
        if name not in made:
            made[name] = load_studies(
                make_paper_study(tmp_path, name, {"seed": [90]}).parent, [name]
            )
        study = made[name][name]
        columns = [r["columns"] | {"alpha": float(r["columns"]["alpha"])} for r in study.records]
        if all(shown := shown_in(target, columns)):
            continue

        def without(ids, name=name, target=target):
            part = load_studies(tmp_path, [name])[name]
            part.runs.loc[ids, ["accuracy", "skew"]] = float("nan")
            vars(part)["curves"] = part.curves[~part.curves["run_id"].isin(ids)]
            return drawn(target, Studies({name: part}))

        whole = without([])
        pd.testing.assert_frame_equal(without([i for i, s in enumerate(shown) if not s]), whole)
        assert not without([shown.index(True)]).equals(whole)
        narrowed.append(target)
    assert len(narrowed) == 6


def test_the_papers_overlays_divide_the_studies_between_them():
    run = {
        name: load_config([ROOT / "config/config.yaml", ROOT / f"config/{name}.yaml"]).run
        for name in ("config", "pretraining", "fusefl")
    }
    assert run["pretraining"] + run["fusefl"] == run["config"]
    for paper, name in zip(PAPERS, ("pretraining", "fusefl"), strict=True):
        assert paper.design.grids.keys() <= set(run[name])


@pytest.mark.parametrize(
    ("override", "text", "expected"),
    [
        ({}, "Fused features keep less of the input than an isolated", 6),
        ({}, "Under the strongest skew, seed 91", 12),
        ({"seed": 90}, "Fused features hold", "too few seeds"),
        ({"probe.of": ["fused"]}, "Fused features hold", "no cell with probe.of isolated"),
        ({"lr": [0.1, 0.2]}, "Fused features hold", "also varies lr"),
        ({"epochs": 20}, "Training on past its best", "3 or more points"),
    ],
)
def test_a_claim_needs_its_own_runs_and_a_config_that_can_score_it(override, text, expected):
    study = {"F": "fusefl_probes", "U": "regularization", "T": "checkpoints"}[text[0]]
    own = {"run": [study], "override": {"clients": 2, **override}}
    plan = planned(saved(Path("mine.yaml"), own))
    goal = ClaimGoals(plan).of(next(c for c in claims_of(plan) if c.text.startswith(text)))
    if isinstance(expected, str):
        assert expected in goal.obstacle
    else:
        assert (goal.obstacle, len(goal.rows)) == (None, expected)
        assert goal.seeds_needed(1) == (3 if "seed 91" in text else 2)


def test_a_plan_prices_each_study_and_figure():
    mine = saved(Path("mine.yaml"), tiny(SMALL, epochs=5000))
    said = command("plan", "--configfile", mine)
    for name, other in (("mine", "other"), ("other", "mine")):
        alone, rest = (
            planned(saved(Path("a.yaml"), tiny(SMALL, {"run": [n]}, epochs=5000)))
            for n in (name, other)
        )
        unshared = gpu_hours(planned(mine)) - gpu_hours(rest)
        cost = rf" +{len(alone.jobs())} +{gpu_hours(alone):.2f} "
        assert re.search(rf"^ {name}{cost}.* {unshared:.2f} $", said, re.MULTILINE)
        assert re.search(rf"^ {name}/accuracy{cost}", said, re.MULTILINE)


def test_finished_clients_that_shared_a_gpu_price_the_others_at_their_share():
    mine = saved(Path("mine.yaml"), tiny(SMALL))
    row = planned(mine).studies["mine"].rows[0]
    pretend_to_run(behind(row.job), device="A GPU", job_seconds=600, at_once=2)
    plan = planned(mine)
    client = next(job for job in plan.pending() if job.rule == "train_client")
    assert Forecast(plan.reused(), "cuda").seconds(client) == pytest.approx(300)


@pytest.mark.parametrize(
    "change", [{"batch_size": 128}, {"stem": "cifar"}, {"width": 12}, {"precision": "bf16"}]
)
def test_finished_clients_do_not_price_those_with_other_steps(change):
    def clients(**settings):
        plan = planned(saved(Path("mine.yaml"), tiny(SMALL, **{"model": "resnet18"} | settings)))
        return [job for job in plan.jobs() if job.rule == "train_client"]

    pretend_to_run(behind(clients()[0]), device="A GPU", job_seconds=600)
    usual, other = clients(), clients(**change)
    forecast = Forecast(usual[:1], "cuda")
    assert forecast.seconds(usual[-1]) == pytest.approx(600)
    assert forecast.seconds(other[-1]) == Forecast([], "cuda").seconds(other[-1])


def test_an_earlier_choice_is_kept_and_no_file_is_overwritten_unasked():
    mine = saved(Path("mine.yaml"), tiny(SMALL, epochs=5000))
    before, total = mine.read_text(), gpu_hours(planned(mine))
    budget = ["plan", "--configfile", mine, "--budget", total / 2, "--out"]
    assert "--force" in command(*budget, mine, fails=True)
    assert mine.read_text() == before
    assert "Cannot write" in command(*budget, "mine.yaml/a.yaml", fails=True)
    for _ in range(2):  # the same choice again harms nothing
        command(*budget, "a.yaml")
    first = planned(Path("a.yaml"))
    again = ["plan", "--configfile", "a.yaml", "--out", "a.yaml", "--force", "--budget"]
    assert "still needs" in command(*again, gpu_hours(first) / 2, fails=True)
    command(*again, total)
    assert (
        names(first.jobs()) < names(planned(Path("a.yaml")).jobs()) == names(planned(mine).jobs())
    )


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--budget", "0"], "Nothing can be completed"),
        (["--budget", "-1"], "Give GPU-hours"),
        (["--budget", "nan"], "Give GPU-hours"),
        (["--out", "a.yaml"], "Add --budget"),
        (["--budget", "5", "--profile", "nowhere"], "not a folder with a cluster.yaml"),
    ],
)
def test_a_bad_budget_is_refused(words, message):
    mine = saved(Path("mine.yaml"), tiny(SMALL))
    assert message in command("plan", "--configfile", mine, *words, fails=True)
    assert [*Path().glob("*.yaml")] == [mine]


@pytest.mark.parametrize(
    "change",
    [{"alpha": 2}, {"seeds": [7]}, {"seeds": 90}, {"lr": 1}, {"alpha": [1]}, {"study": "x"}],
)
def test_a_choice_that_no_longer_fits_its_config_is_refused(change):
    line = {"study": "mine", "method": "nn", "alpha": 1, "seeds": [90]}
    rows = Plan(parse_config(tiny(SMALL, {"choice": [line]}))).studies["mine"].rows
    assert [(row.run.method, bool(row.job)) for row in rows] == [("average", False), ("nn", True)]
    with pytest.raises(UserError, match="choice"):
        Plan(parse_config(tiny(SMALL, {"choice": [line | change]})))
