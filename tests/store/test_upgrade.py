"""The releases and today's code, run side by side on every stage and method."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
import safetensors.torch
from checkout import ROOT, tiny
from digit_files import write_digits
from pipeline import make_figures, run_plan
from reference import our_model

from oneshot_fl.config.code import SHIPPED, shipped_list
from oneshot_fl.config.load import parse_config
from oneshot_fl.config.registry import BUILT_IN_MODULES, REVISIONS
from oneshot_fl.methods import METHODS
from oneshot_fl.plan.plan import Plan
from oneshot_fl.stages.stage import STAGES
from oneshot_fl.store.results import Result

pytestmark = pytest.mark.slow
FIRST = "dde888131b0efca4ae365cf77f37b9ab6dbe8bcd"
LAST = "5edb6e1ebf6d03b4539de4c950a8f3ee17ef8670"
REVISIONS_OF_LAST = {}
"""Those that were above 1 in that release."""
CORRECTED_SINCE_FIRST = ["coboosting", "dafl", "dense"]
ADDED_SINCE_FIRST = {"fisher_merge", "regmean", "fedfisher", "fedov", "fafi"}
ADDED_SINCE_LAST = {"task_arithmetic", "ties", "dare", "fedsra", "head_first"}
RUN = """
import json, sys
from pipeline import Plan, parse_config, run_plan
import oneshot_fl
assert oneshot_fl.__file__.startswith(sys.argv[2])
run_plan(Plan(parse_config(json.loads(sys.argv[1]))))
"""


def every_stage(folder, results, release=LAST):
    """It states each setting whose default has changed, as CHANGELOG.md says to."""
    student = {"epochs": 2, "batch_size": 4}
    generated = student | {"generator_width": 4, "noise": 8}
    start = {"weights": str(folder / "start.safetensors")}
    added = ADDED_SINCE_LAST | (set() if release == LAST else ADDED_SINCE_FIRST)
    methods = [name for name in METHODS if name not in added]
    studies = {
        "mine": {"set": {"norm": "batch", "augment": "rotate_flip"}, "methods": methods},
        "started": {
            "set": start | {"soup_members": 2, "spurious_clients": 1, "partition": "iid"},
            "methods": ["average"],
        },
        "learned": {
            "set": {"weights": "own", "checkpoint": "learned", "selector_seeds": 2},
            "methods": ["weighted_average"],
        },
    }
    later = {}
    if release == LAST:
        studies["tuned"] = {
            "set": {"corruption": "mixed", "label_noise": 0.2, "holdout": 0.3},
            "tune": {"nn.hidden": [2, 3]},
            "methods": ["nn"],
        }
        later = {"fedfisher": {"steps": 2, "holdout_images": 100}, "lr": 0.0025}
    top = {"results_dir": str(results), "run": list(studies), "studies": studies}
    top["datasets"] = {"other": {"path": str(folder / "other")}}
    shape = {"model": "resnet10", "width": 4, "image_size": 16}
    top["pretrained"] = {"own": shape | {"dataset": "other", "epochs": 1}}
    return tiny(
        top, **shape, **later, train_size=40, test_size=10, checkpoint_every=1,
        fens={"rounds": 2}, fedavg={"rounds": 1}, fedadam={"rounds": 1},
        fusefl={"stages": 2, "calibration_samples": 5}, probe={"epochs": 1, "linear_epochs": 1},
        feddf=student | {"steps": 2, "dataset": "other"},
        adi=student | {"steps": 2, "image_steps": 3, "lr": 0.1},
        dafl=generated | {"steps": 2, "lr": 0.1},
        dense=generated | {"generator_steps": 2}, coboosting=generated | {"generator_steps": 2},
    )  # fmt: skip


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("upgrade")
    write_digits(folder / "other", range(3), 10)
    weights = our_model(seed=0, model="resnet10", width=4).state_dict()
    safetensors.torch.save_file(weights, folder / "start.safetensors")
    return folder


def run_release(folder, release):
    """Returns the config with which that release has filled a store."""
    source = folder / release
    archive = subprocess.run(["git", "archive", release], cwd=ROOT, capture_output=True)
    if archive.returncode and not os.getenv("CI"):
        pytest.skip("this copy lacks the release's commit")
    source.mkdir()
    subprocess.run(["tar", "-x", "-C", source], input=archive.stdout, check=True)
    config = every_stage(folder, source / "results", release)
    env = os.environ | {"PYTHONPATH": f"{source / 'src'}{os.pathsep}{source / 'tests'}"}
    subprocess.run([sys.executable, "-c", RUN, json.dumps(config), source], env=env, check=True)
    return config


@pytest.fixture(scope="module")
def last(folder):
    return parse_config(run_release(folder, LAST))


def was_revised(job):
    parts = (*job.code.parts, *job.code.shared)
    raised = any(REVISIONS.get(part, 1) > REVISIONS_OF_LAST.get(part, 1) for part in parts)
    return raised or any(map(was_revised, job.after))


def computed(plan):
    """Run the plan, and return the jobs whose numbers it has computed anew."""
    jobs = plan.pending()

    def header(job):
        return (stored := job.folder.stored()) and stored.info

    before = [header(job) for job in jobs]
    run_plan(plan)
    return [job for job, old in zip(jobs, before, strict=True) if header(job) != old]


def test_no_number_moves_unless_its_revision_does(folder, last):
    plan = run_plan(Plan(parse_config(every_stage(folder, folder / "today"))))
    assert {
        row.run.method for row in plan.studies["mine"].rows
    } == METHODS.keys() - ADDED_SINCE_LAST
    computing = {rule for rule, stage in STAGES.items() if not stage.local}
    computing -= {"rescore"}  # which the release lacks; test_rescoring.py has it equal a fresh run
    assert computing <= {job.rule for job in plan.jobs()}
    for job in (job for job in plan.jobs() if not was_revised(job)):
        released = last.results_dir / job.folder.path.relative_to(plan.root)
        files = sorted(released.glob("*.safetensors"))
        assert files, f"{job.rule} {job.name} has a new name, and no new revision"
        for file in files:
            old, new = Result(file), Result(job.folder.path / file.name)
            why = f"{file} has other numbers today. Undo that, or raise one of {job.code}."
            for name in old.names:
                np.testing.assert_array_equal(new[name], old[name], f"{name} of {why}", strict=True)
            for name in ("accuracy", "upload_bytes", "download_bytes", "rounds"):
                assert new.info.get(name) == old.info.get(name), f"{name} of {why}"


def test_the_last_releases_store_retrains_nothing(last):
    plan = Plan(last)
    again = [job for job in computed(plan) if not was_revised(job)]
    # The user's own dataset is searched for copies. It has none, so what follows it stays.
    assert [(job.rule, job.settings["dataset"]) for job in again] == [("prepare_dataset", "other")]
    make_figures(plan, "plot_partition", "plot_study")
    assert "What was found" in (plan.root / "report.html").read_text()


def test_the_first_releases_store_retrains_only_what_was_corrected(folder):
    plan = Plan(parse_config(run_release(folder, FIRST)))
    again = [job for job in computed(plan) if not was_revised(job)]
    names = [job.settings.get("method", job.rule) for job in again]
    assert sorted(names) == [*CORRECTED_SINCE_FIRST, "prepare_dataset"]
    make_figures(plan, "plot_partition", "plot_study")
    assert "What was found" in (plan.root / "report.html").read_text()


@pytest.mark.parametrize(
    ("part", "renamed"),
    [
        ("method/regmean", {"combine_models"}),
        ("upload/regmean", {"compute_upload", "combine_models"}),
        ("training", {"train_client", "compute_upload", "combine_models"}),
        ("method/dense", set()),
    ],
)
def test_a_raised_revision_renames_its_jobs_and_those_after_them(monkeypatch, part, renamed):
    def names():
        config = parse_config(tiny({"studies": {"mine": {"methods": ["regmean"]}}}))
        return {(job.rule, job.name) for job in Plan(config).jobs()}

    before = names()
    monkeypatch.setitem(REVISIONS, part, REVISIONS[part] + 1)
    assert {rule for rule, _ in names() - before} == renamed


def test_every_shared_part_and_built_in_method_has_a_revision():
    shared = {part for stage in STAGES.values() for part in stage.shares}
    methods = {part for part in BUILT_IN_MODULES if part.startswith("method/")}
    assert shared | methods <= REVISIONS.keys()


def test_the_list_of_shipped_files_is_current():
    assert SHIPPED.read_text() == shipped_list(), "see docs/development.md, Revisions"
