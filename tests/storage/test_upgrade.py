"""The release and today's code, run side by side on every stage."""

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

from oneshot_fl import api
from oneshot_fl.config.code import REVISIONS
from oneshot_fl.config.load import parse_config
from oneshot_fl.methods import METHODS
from oneshot_fl.plan import revisions
from oneshot_fl.plan.plan import Plan
from oneshot_fl.report.csvfile import read_csv
from oneshot_fl.stages.stage import STAGES
from oneshot_fl.storage.results import Result

pytestmark = pytest.mark.xdist_group("upgrade")
RELEASE = "dde888131b0efca4ae365cf77f37b9ab6dbe8bcd"
CORRECTED = {"dafl", "dense", "coboosting"}
ADDED = {"fisher_merge", "regmean", "fedfisher", "fedov", "fafi"}
RUN = """
import json, sys
from pipeline import Plan, parse_config, run_plan
import oneshot_fl
assert oneshot_fl.__file__.startswith(sys.argv[2])
run_plan(Plan(parse_config(json.loads(sys.argv[1]))))
"""


def every_stage(folder, results):
    student = {"epochs": 2, "batch_size": 4}
    generated = student | {"generator_width": 4, "noise": 8}
    start = {"weights": str(folder / "start.safetensors")}
    released = [name for name in METHODS if name not in ADDED]
    studies = {
        "mine": {"set": {"norm": "batch", "augment": "rotate_flip"}, "methods": released},
        "started": {
            "set": start | {"soup_members": 2, "spurious_clients": 1, "partition": "iid"},
            "methods": ["average"],
        },
        "learned": {
            "set": {"weights": "own", "checkpoint": "learned", "selector_seeds": 2},
            "methods": ["weighted_average"],
        },
    }
    top = {"results_dir": str(results), "run": list(studies), "studies": studies}
    top["datasets"] = {"other": {"path": str(folder / "other")}}
    shape = {"model": "resnet10", "width": 4, "image_size": 16}
    top["pretrained"] = {"own": shape | {"dataset": "other", "epochs": 1}}
    return tiny(
        top, **shape, train_size=40, test_size=10, checkpoint_every=1,
        fens={"rounds": 2}, fedavg={"rounds": 1}, fedadam={"rounds": 1},
        fusefl={"stages": 2, "calibration_samples": 5}, probe={"epochs": 1, "linear_epochs": 1},
        feddf=student | {"steps": 2, "dataset": "other"},
        adi=student | {"steps": 2, "image_steps": 3}, dafl=generated | {"steps": 2},
        dense=generated | {"generator_steps": 2}, coboosting=generated | {"generator_steps": 2},
    )  # fmt: skip


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """With the release's results in `released`."""
    folder = tmp_path_factory.mktemp("upgrade")
    archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, capture_output=True)
    if archive.returncode and not os.getenv("CI"):
        pytest.skip("this copy lacks the release's commit")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    write_digits(folder / "other", range(3), 10)
    weights = our_model(seed=0, model="resnet10", width=4).state_dict()
    safetensors.torch.save_file(weights, folder / "start.safetensors")
    config = json.dumps(every_stage(folder, folder / "released"))
    env = os.environ | {"PYTHONPATH": f"{folder / 'src'}{os.pathsep}{folder / 'tests'}"}
    subprocess.run([sys.executable, "-c", RUN, config, folder], env=env, check=True)
    return folder


def test_every_stage_gives_the_releases_bits_unless_it_was_corrected(folder):
    plan = run_plan(Plan(parse_config(every_stage(folder, folder / "today"))))
    jobs = [job for job in plan.jobs() if job.settings.get("method") not in CORRECTED]
    assert STAGES.keys() - {job.rule for job in jobs} == {
        "choose_candidate",  # which the release lacks
        "compute_upload",  # likewise
        "skew_dataset",  # likewise
        "download_dataset",
        "fetch_backbone",
    }
    for job in jobs:
        released = folder / "released" / job.folder.path.relative_to(plan.root)
        files = sorted(released.glob("*.safetensors"))
        assert files, f"{job.rule} {job.name} would be trained again"
        for file in files:
            old, new = Result(file), Result(job.folder.path / file.name)
            for name in old.names:
                np.testing.assert_array_equal(new[name], old[name], f"{file}: {name}", strict=True)


def test_the_releases_store_retrains_only_what_was_corrected(folder):
    plan = Plan(parse_config(every_stage(folder, folder / "released")))
    assert sorted(job.settings.get("method") for job in plan.pending()) == sorted(CORRECTED)
    make_figures(run_plan(plan), "plot_partition", "plot_study")
    assert "What was found" in (folder / "released/report.html").read_text()


SITES = """
from oneshot_fl import api
for kind in ("statistics", "model"):
    options = {"backbone": "random", "model": "resnet8", "image_size": 16, "epochs": 1}
    files = [api.contribute(n, f"{n}.{kind}", kind=kind, **options).path for n in "ab"]
    api.predict(api.combine(files, kind).path, "new", f"{kind}.csv")
"""


def test_the_releases_site_files_and_models_give_its_labels(folder):
    for name, digits, start in (("a", [0, 1, 8], 0), ("b", [3, 8, 9], 9), ("new", range(10), 30)):
        write_digits(folder / name, digits, 6, start)
    env = os.environ | {"PYTHONPATH": str(folder / "src")}
    subprocess.run([sys.executable, "-c", SITES], cwd=folder, env=env, check=True)
    for kind in ("statistics", "model"):
        released = read_csv(folder / f"{kind}.csv", ["confidence"])
        again = api.combine(folder.glob(f"?.{kind}"), folder / "again")
        assert "from an earlier release, and lack" in again.notes[0]
        loaded = api.predict(folder / kind, folder / "new")
        assert list(loaded["label"]) == list(released["label"])
        np.testing.assert_allclose(loaded["confidence"], released["confidence"], atol=1e-5)
        assert list(api.predict(again.path, folder / "new")["label"]) == list(released["label"])


def test_the_table_of_revisions_is_current():
    assert REVISIONS.read_text() == revisions.table(), "see docs/development.md, Upgrades"
