"""A user's study gets defaults that work, and what was planned with version 0.1 keeps its name."""

import numpy as np
import pytest
import safetensors.torch
import torch
import yaml
from checkout import ROOT
from reference import our_model

from oneshot_fl.config.identity import digest, run_name
from oneshot_fl.config.load import load_config
from oneshot_fl.plan.plan import Plan
from oneshot_fl.plan.studies import expand_studies
from oneshot_fl.store.results import save_result

BASE = ROOT / "config/config.yaml"
HUB = "timm/resnet18.a1_in1k"


def runs(methods, top=None, named=0, vary=None, cases=(), **given):
    """Of a study of the user's own, on data that names `named` clients."""
    study = {"methods": methods, "set": given, "vary": vary or {}, "special_cases": [*cases]}
    config = load_config([BASE], {"run": "s", "studies": {"s": study}} | (top or {}))
    return expand_studies(config, lambda _: named)["s"].runs


def values(found, *keys):
    return [tuple(run.settings.get(key) for key in keys) for run in found]


def names(files, overlay=None):
    """A digest of every run's name."""
    studies = expand_studies(load_config([BASE, *files], overlay), lambda _: 7).values()
    found = [each for study in studies for run in study.runs for each in (run, *run.candidates)]
    return digest(sorted(map(name_of, found)))


def name_of(run):
    """Pre-training enters it by the name of its own job."""
    start = {"pretraining": run_name(own)} if (own := run.settings.pretraining) else {}
    return run_name(run.settings.changed(**start), run.method)


# These digests and names were computed with version 0.1.
SHIPPED = {
    "config/beyond": "01ed8b10d001",
    "config/bf16_check": "c778a263a3de",
    "config/cifar10_cell": "d5b2e35bf886",
    "config/cifar10_check": "00bea3e29cee",
    "config/demo": "822de7b2c2d4",
    "config/fusefl": "a01579c860bb",
    "config/merging": "7495759ae424",
    "config/merging_fashion": "377e24b462ff",
    "config/pretraining": "96f4d8a982e4",
    "config/privacy": "df9bc4f255e7",
    "config/quick": "c6742ae3d97d",
    "config/smoke": "0105a7ffaddc",
    "config/starter": "c30926fafb4c",
    "config/table5_cell": "18f758f726f4",
    "examples/merging_cifar10": "3c2e56e4b3ae",
}
OVERLAYS = {
    "defaults: {norm: batch, epochs: 5, nn.lr: 0.1}": "612a38833d78",
    "defaults: {norm: null, optimizer: adam}": "f4380ca57119",
    "override: {weights: timm/resnet18.a1_in1k, alpha: 1}": "241e606a9c2d",
    "studies: {baselines: {vary: {normalize: [half, none]}}}": "a95e1e3424b3",
    "{run: [fusefl_costs], defaults: {dafl.lr: 0.03}}": "d7cafe11ae57",
}
CHANGED = [  # a method, its settings, those that find the old results, and their name
    (
        "average",
        {"weights": "imagenet"},
        {"norm": "group", "normalize": "half"},
        "average-cifar10-resnet18-imagenet1k_v1-m20-a0.1-s90-ddd3a26d5800",
    ),
    (
        "gaussian_head",
        {},
        {"weights": "random"},
        "gaussian_head-cifar10-resnet18-random-m20-a0.1-s90-91d5f50e900d",
    ),
    (
        "fedavg_oneshot",
        {},
        {"same_init": False},
        "fedavg_oneshot-cifar10-resnet18-random-m20-a0.1-s90-9df72ccbfe2a",
    ),
    (
        "fafi",
        {},
        {"same_init": False, "lr": 0.0025},
        "fafi-cifar10-resnet18-random-m20-a0.1-s90-9df72ccbfe2a",
    ),
    (
        "nn",
        {"dataset": "digits"},
        {"nn.lr": 5e-5},
        "nn-digits-resnet18-random-m20-a0.1-s90-c1af9f8719c7",
    ),
    ("feddf", {}, {"same_init": False}, "feddf-cifar10-resnet18-random-m20-a0.1-s90-07e9b9f58298"),
    (
        "average",
        {},
        {"partition": "dirichlet"},
        "average-cifar10-resnet18-random-m20-a0.1-s90-9df72ccbfe2a",
    ),
    ("dafl", {}, {"dafl.lr": 0.1}, "dafl-cifar10-resnet18-random-m20-a0.1-s90-9df72ccbfe2a"),
    (
        "adi",
        {"norm": "batch"},
        {"adi.lr": 0.1},
        "adi-cifar10-resnet18-random-m20-a0.1-s90-c1d1c03fac83",
    ),
    (
        "average",
        {"optimizer": "adam"},
        {"lr": 0.0025},
        "average-cifar10-resnet18-random-m20-a0.1-s90-25154d8e2e8a",
    ),
    (
        "fedavg",
        {"optimizer": "adam"},
        {"fedavg.lr": 0.01},
        "fedavg-cifar10-resnet18-random-m20-a0.1-s90-25154d8e2e8a",
    ),
    (
        "fedadam",
        {"optimizer": "adamw"},
        {"fedadam.lr": 0.01},
        "fedadam-cifar10-resnet18-random-m20-a0.1-s90-7dbaba2c7ae8",
    ),
]


@pytest.mark.parametrize("files", SHIPPED)
def test_shipped_studies_keep_their_names(files, monkeypatch):
    monkeypatch.chdir(ROOT)
    # The starter is a user's own study, and so follows the defaults.
    overlay = {"defaults": {"nn.lr": 5e-5}} if files == "config/starter" else {}
    assert names([ROOT / f"{name}.yaml" for name in files.split()], overlay) == SHIPPED[files]


@pytest.mark.parametrize("text", OVERLAYS)
def test_an_overlay_on_the_papers_studies_keeps_its_meaning(text):
    overlay = {"run": ["heterogeneity", "baselines"]} | yaml.safe_load(text)
    assert names([], overlay) == OVERLAYS[text]


@pytest.mark.parametrize(("method", "given", "old", "name"), CHANGED)
def test_a_changed_default_has_a_new_name_and_a_setting_finds_the_old(method, given, old, name):
    named = 7 * ("partition" in old)
    (new,), (kept,) = (
        runs([method], named=named, **given),
        runs([method], named=named, **given, **old),
    )
    assert run_name(kept.settings, method) == name != run_name(new.settings, method)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, ("resnet18", "group", "half")),
        ({"weights": "imagenet"}, ("resnet18", "frozen_batch", "imagenet")),
        ({"weights": "timm/resnet50.tv_in1k"}, ("resnet50", "frozen_batch", "imagenet")),
        ({"weights": "microsoft/resnet-50"}, ("resnet50", "frozen_batch", "imagenet")),
        ({"weights": HUB, "norm": "group", "normalize": "none"}, ("resnet18", "group", "none")),
    ],
)
def test_published_weights_keep_their_shape_norms_and_normalisation(given, expected):
    found = runs(["average", "fedavg", "central"], **given)
    assert values(found, "model", "norm", "normalize") == [expected] * 3


@pytest.mark.parametrize(("norm", "kept"), [("batch", "frozen_batch"), ("group", "group")])
def test_a_file_keeps_the_norms_that_it_has(tmp_path, norm, kept):
    shape = {"model": "resnet10", "width": 4, "norm": norm}
    state = {k: v.contiguous() for k, v in our_model(**shape).state_dict().items()}
    torch.save({"state_dict": state}, tmp_path / "new.pt")
    torch.save(state, tmp_path / "old.pt", _use_new_zipfile_serialization=False)
    safetensors.torch.save_file(state, tmp_path / "plain.safetensors")
    found = runs(["average"], vary={"weights": [str(path) for path in tmp_path.iterdir()]})
    assert values(found, "norm", "normalize") == [(kept, "imagenet")] * 3

    arrays = {name: value.numpy() for name, value in state.items()}
    save_result(tmp_path / "ours", arrays, {"settings": shape | {"normalize": "none"}})
    found = runs(["average"], weights=str(tmp_path / "ours"))
    assert values(found, "model", "width", "norm", "normalize") == [("resnet10", 4, kept, "none")]


def test_own_pretraining_hands_on_its_settings():
    top = {"pretrained": {"own": {"norm": "batch", "width": 8, "optimizer": "adam"}}}
    (run,) = runs(["average"], top, weights="own")
    assert values([run], "width", "norm", "normalize") == [(8, "frozen_batch", "half")]
    assert run.settings["pretraining"]["lr"] == 0.001


def test_a_head_gets_a_pre_trained_backbone_whatever_the_others_train():
    found = runs(["average", "gaussian_head"], model="cnn")
    assert values(found, "model", "weights") == [("cnn", "random"), ("resnet18", HUB)]
    assert found[1].columns["weights"] == HUB
    assert values(runs(["ridge_head"], model="resnet50"), "weights") == [("timm/resnet50.a1_in1k",)]
    assert values(runs(["ridge_head"], weights="random"), "weights") == [("random",)]


@pytest.mark.parametrize(
    "method", ["fedavg_oneshot", "fisher_merge", "regmean", "fedfisher", "feddf", "fafi"]
)
def test_a_method_that_merges_weights_gets_a_shared_start(method, capsys):
    assert values(runs([method]), "same_init") == [(True,)]
    assert values(runs([method], same_init=False), "same_init") == [(False,)]
    assert not capsys.readouterr().err


def test_methods_that_share_clients_train_them_once_and_the_plan_says_so(tmp_path, capsys):
    study = {"set": {"clients": 3}, "methods": ["average", "fedavg_oneshot", "dense", "nn"]}
    plan = Plan(load_config([BASE], {"results_dir": tmp_path, "run": "s", "studies": {"s": study}}))
    clients = [job.settings for job in plan.jobs() if job.rule == "train_client"]
    assert [(each["same_init"], each["norm"]) for each in clients] == [(True, "batch")] * 3
    first, second = capsys.readouterr().err.splitlines()
    assert "`fedavg_oneshot` needs `same_init: true`" in first
    assert "`dense` needs `norm: batch`" in second


def test_a_need_leaves_other_clients_alone():
    assert values(runs(["average", "fafi"]), "same_init") == [(False,), (True,)]
    others = runs(["dense", "fedov", "fedavg", "central"])
    assert values(others, "norm") == [("batch",), ("group",), ("group",), ("group",)]
    case = {"where": {"method": "dense"}, "set": {"norm": "batch"}}
    assert values(runs(["average", "dense"], cases=[case]), "norm") == [("group",), ("batch",)]


def test_a_method_added_to_a_papers_study_gets_what_it_needs_and_changes_no_other():
    study = {"methods": ["nn", "regmean"], "vary": {"seed": [90]}}
    config = load_config([BASE], {"run": "baselines", "studies": {"baselines": study}})
    assert values(expand_studies(config)["baselines"].runs, "same_init") == [(False,), (True,)]


@pytest.mark.parametrize(
    ("given", "expected", "named"),
    [
        ({}, ("natural", 7), ""),
        ({"clients": 7}, ("natural", 7), ""),
        ({"clients": 3}, ("dirichlet", 3), "`clients` is set"),
        ({"alpha": 1}, ("dirichlet", 20), "`alpha` is set"),
        ({"alpha": 1, "partition": "dirichlet"}, ("dirichlet", 20), ""),
    ],
)
def test_data_keeps_its_clients_unless_another_split_is_asked_for(given, expected, named, capsys):
    assert values(runs(["average"], named=7, **given), "partition", "clients") == [expected]
    said = capsys.readouterr().err
    assert named in said if named else not said


def test_vectors_with_a_client_column_need_no_setting(tmp_path):
    features, index = np.random.default_rng(0).normal(size=(90, 4)), np.arange(90)
    np.savez(tmp_path / "v.npz", features=features, labels=index % 2, clients=index % 3)
    top = {"results_dir": tmp_path, "datasets": {"v": {"path": tmp_path / "v.npz"}}, "run": "s"}
    study = {"set": {"dataset": "v"}, "methods": ["average", "gaussian_head"]}
    rows = Plan(load_config([BASE], top | {"studies": {"s": study}})).studies["s"].rows
    found = values([row.run for row in rows], "model", "weights", "partition", "clients")
    assert found == [("mlp", "random", "natural", 3), (None, "random", "natural", 3)]


def test_nn_keeps_the_reports_rate_on_a_large_hold_out():
    found = runs(["nn"], vary={"train_size": [None, 2000]})
    assert values(found, "nn.lr") == [(5e-5,), (None,)]


def test_adam_has_rates_of_its_own():
    found = runs(["average", "fedavg"], optimizer="adam", vary={"weights": ["random", HUB]})
    assert values(found, "lr", "fedavg.lr") == [
        (1e-3, None), (None, 1e-3), (1e-4, None), (None, 1e-4),
    ]  # fmt: skip
    assert values(runs(["average"], optimizer="adamw", lr=0.0025), "lr") == [(0.0025,)]


def test_a_special_case_sees_the_default_that_a_run_gets():
    case = {"where": {"norm": "group"}, "set": {"lr": 1}}
    found = runs(["average"], vary={"weights": ["random", HUB]}, cases=[case])
    assert values(found, "lr") == [(1,), (0.0025,)]
