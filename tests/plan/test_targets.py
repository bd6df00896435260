"""`plan TARGET` and `run TARGET` cover what the target needs, and nothing else."""

import re
import subprocess
import sys

import pytest
from checkout import tiny
from pipeline import run_plan
from planning import command, planned, pretend_to_run, saved

from oneshot_fl.cli.arguments import config_from_arguments, one_flag_each
from oneshot_fl.plan.invocation import Invocation
from oneshot_fl.plan.ownership import read_records
from oneshot_fl.plan.targets import NOT_NEEDED, scope_of

TARGET = "pretraining_table4"  # of `weighted_average` alone
BROKEN = {"methods": ["avrage"], "vray": {}, "vary": {"start": {"a": {}, "b": {}}}}


def config(results="results", **studies):
    wanted = {"methods": ["weighted_average", "central"], "special_cases": []}
    top = {
        "results_dir": str(results),
        "run": ["checkpoints", *studies],
        "studies": {"checkpoints": wanted},
    }
    values = tiny(top, {"studies": studies}, model="mlp", weights="random", alpha=1, seed=90)
    values["override"] |= {"checkpoint": "final", "norm": "group"}
    values["override"] |= {"start": "a"} if studies else {}
    return values


def rules(shown):
    return set(re.findall(r"(?m)^ (\w+) +[1-9]", shown)) - {"total"}


def test_a_targets_plan_has_its_runs_alone_whatever_is_wrong_elsewhere(tmp_path):
    file = saved(tmp_path / "c.yaml", config(tmp_path, other=BROKEN))
    assert "vray" in command("plan", "--configfile", file, fails=True)
    path = tmp_path / f"tables/{TARGET}.md"
    for words in ([TARGET, "--configfile", file], ["--configfile", file, path]):
        shown = command("plan", *words)
        assert "train_client" in rules(shown) and "train_global_model" not in rules(shown)
        assert "2 of 2 jobs would run" in shown and str(path) in shown
    whole_study = command("plan", tmp_path / "checkpoints/summary.md", "--configfile", file)
    assert "train_global_model" in rules(whole_study)


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("pretraining_tabel4", "Did you mean `pretraining_table4`"),
        ("fusefl_table2", "Add it to `run`"),
        ("results/checkpoints/sumary.md", "No job writes"),
    ],
)
def test_a_target_that_cannot_be_built_is_refused(tmp_path, monkeypatch, word, message):
    monkeypatch.chdir(tmp_path)
    file = saved(tmp_path / "c.yaml", config())
    assert message in command("plan", word, "--configfile", file, fails=True)


def test_a_target_may_follow_the_files_and_the_entries():
    words = ["--configfile", "mine", "demo", "b.yaml", "skew", "--config", "a=1", "cost"]
    bare = [word for word in one_flag_each(words) if not word.startswith("--")]
    assert bare == ["skew", "cost"]


def test_finished_runs_stay_in_the_tables_and_waiting_ones_in_the_records(tmp_path):
    file = saved(tmp_path / "c.yaml", config(tmp_path))
    invocation = Invocation(config_from_arguments([file], [], [], [TARGET]), None, [TARGET])
    assert [row.missing for row in invocation.plan.studies["checkpoints"].rows] == [
        None,
        NOT_NEEDED,
    ]
    pretend_to_run((whole := planned(file)).jobs())
    invocation.finish(succeeded=True)
    ((_, record),) = read_records(whole.store)
    assert len(record.jobs) == len(whole.jobs())

    narrowed, every = (scope_of(planned(file), words).report_jobs for words in ([TARGET], []))
    assert {job.drawing.recipe for job in narrowed} < {job.drawing.recipe for job in every}


@pytest.mark.slow
def test_a_run_of_a_target_reaches_its_end_and_names_its_files(tmp_path):
    pilot = config(tmp_path / "results")
    pilot["override"]["test_size"] = 20  # so that the rule `rescore` runs too
    run_plan(planned(saved(tmp_path / "pilot.yaml", pilot)), skipped_rules=["train_global_model"])
    file = saved(tmp_path / "c.yaml", config(other=BROKEN))
    words = [sys.executable, "-m", "oneshot_fl.cli", "run", "--configfile", file, TARGET]
    done = subprocess.run([*words, "--cores", "1"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    shown = done.stderr.splitlines()
    ran = {folder.name for folder in tmp_path.glob("results/logs/*")}
    assert "rescore" in ran and "train_client" not in ran
    files = [tmp_path / f"results/tables/{TARGET}.{kind}" for kind in ("csv", "md", "tex")]
    assert shown[-3:] == [*map(str, files)] and all(file.exists() for file in files)
    assert re.fullmatch(r"100% done, (\d+)/\1 jobs", shown[-4])
    assert not [*tmp_path.glob("results/store/global_models"), *tmp_path.glob("results/*.html")]


def test_a_declared_target_needs_only_the_runs_that_it_shows(tmp_path):
    studies = {"mine": {"vary": {"alpha": [0.5, 1]}}, "other": BROKEN}
    targets = {"one": {"study": "mine", "kind": "bar", "x": "method", "where": {"alpha": 1}}}
    targets["two"] = {"study": "other", "kind": "nonsense"}
    top = {"results_dir": str(tmp_path), "run": [*studies], "studies": studies, "targets": targets}
    file = saved(tmp_path / "c.yaml", tiny(top | {"figures": {"labels": {"a": "Start A"}}}))
    shown = command("plan", "one", "--configfile", file)
    assert re.search(r"train_client +2 ", shown) and f"Left out, 2 runs: {NOT_NEEDED}" in shown


def test_forcing_a_rule_for_a_target_spares_the_runs_that_it_does_not_show(tmp_path):
    plan = planned(saved(tmp_path / "c.yaml", config(tmp_path)))
    pretend_to_run(plan.jobs())
    invocation = Invocation(plan.config, None, [TARGET])
    invocation.follow_flags(forced={"train_client", "train_global_model"}, ungrouped=set())
    pending = {job.rule for job in invocation.plan.pending()}
    assert "train_client" in pending and "train_global_model" not in pending
