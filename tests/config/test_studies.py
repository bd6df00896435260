import re

import pytest
import yaml

from oneshot_fl.config.load import load_config, merge, parse_config
from oneshot_fl.errors import UserError
from oneshot_fl.plan.studies import expand_studies

BASE = "{run: [s], studies: {s: {methods: [average]}}, imagenet_weights: {resnet18: timm/r}}"


def runs(*layers):
    values = {}
    for layer in (BASE, *layers):
        values = merge(values, yaml.safe_load(layer))
    return expand_studies(parse_config(values))["s"].runs


def study(text):
    return f"{{studies: {{s: {text}}}}}"


def values(found, key):
    return [run.settings.get(key) for run in found]


def test_defaults_then_the_study_then_override():
    (run,) = runs(
        "{defaults: {epochs: 1, lr: 1, clients: 1}, override: {clients: 3}}",
        study("{set: {lr: 2, clients: 2}}"),
    )
    assert [run.settings[key] for key in ("epochs", "lr", "clients")] == [1, 2, 3]


def test_overriding_an_axis_replaces_it_without_duplicates():
    grid = study("{vary: {alpha: [0.1, 1], seed: [1, 2, 3]}}")
    assert len(runs(grid)) == 6
    assert values(runs(grid, "override: {seed: 7}"), "seed") == [7, 7]
    assert values(runs(grid, "override: {seed: [8, 9, 8.0], alpha: 1}"), "seed") == [8, 9]


def test_null_removes_an_inherited_key_in_either_spelling():
    grid = study("{methods: [nn], vary: {alpha: [0.1, 1], nn.hidden: [1, 2]}}")
    (run,) = runs(grid, study("{vary: {alpha: null, nn: {hidden: null}}, set: {alpha: 5}}"))
    assert (run.settings["alpha"], run.settings["nn.hidden"]) == (5, 80)


def test_bundles_are_an_axis_that_override_can_narrow():
    grid = study("{vary: {kind: {base: null, frozen: {freeze: 0.25}, decayed: {weight_decay: 1}}}}")
    assert [(r.columns["variant"], r.settings["freeze"]) for r in runs(grid)] == [
        ("base", 0), ("decayed", 0), ("frozen", 0.25),
    ]  # fmt: skip
    assert values(runs(grid, "override: {kind: frozen}"), "freeze") == [0.25]
    assert [run.columns["kind"] for run in runs(grid, "override: {kind: base}")] == ["base"]
    assert [run.columns["kind"] for run in runs(grid, "override: {freeze: 0}")] == [
        "base",
        "decayed",
    ]


def test_a_setting_that_a_method_does_not_use_makes_no_extra_row():
    found = runs(
        study(
            "{methods: [average, nn, fedavg, central], "
            "vary: {nn.hidden: [1, 2], alpha: [1, 2], epochs: [1, 2]}}"
        )
    )
    methods = [run.method for run in found]
    assert {name: methods.count(name) for name in methods} == {
        "average": 4,
        "nn": 8,
        "fedavg": 2,
        "central": 2,
    }
    assert {run.columns["alpha"] for run in found if run.method == "central"} == {None}
    assert found[1].columns["variant"] == "epochs=1, nn.hidden=1"


def test_a_special_case_beats_set_and_yields_to_override():
    grid = study(
        "{methods: [average, nn], set: {lr: 1}, vary: {alpha: [0.1, 1, 2]}, special_cases: ["
        "{where: {alpha: [0.1, 1.0]}, set: {lr: 2}},"
        "{where: {alpha: 1, method: nn}, set: {lr: 3}}]}"
    )
    assert values(runs(grid), "lr") == [2, 2, 2, 3, 1, 1]
    assert set(values(runs(grid, "override: {lr: 4}"), "lr")) == {4}


def test_fusefls_clients_are_narrowed_to_the_papers_widths():
    found = runs(study("{methods: [fusefl], vary: {clients: [5, 10, 20, 50]}}"))
    assert values(found, "fusefl.width") == [32, 20, 14, 9]


def test_what_is_left_open_follows_the_dataset():
    found = runs(study("{vary: {dataset: [digits, cifar10, tiny_imagenet]}}"))
    assert values(found, "augment") == ["none", "crop_flip", "rotate_flip"]
    assert values(found, "image_size") == [32, 32, 64]


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        ("studys: {}", "studys is not a known key. Did you mean `studies`?"),
        ("epochs: 3", "`epochs` is a setting, not a top-level key"),
        ("device: gpu", "device is 'gpu': it must be 'auto', 'cpu' or 'cuda'"),
        (f"results_dir: {__file__}", "is not a folder that you can write to"),
        ("run: [t]", "run names 't', which is not a study"),
        ("defaults: {nn: {hiden: 3}}", "Did you mean `nn.hidden`?"),
        ("override: {nn.lr: -1}", "override.nn.lr is -1: it must be greater than 0"),
        ("override: {lr: .nan}", "finite number"),
        ("override: {lr: '0,1'}", "expected a number, written like"),
        ("override: {epochs: true}", "expected a number"),
        ("override: {epochs: 2.5}", "valid integer"),
        ("override: {train_size: 0}", "greater than or equal to 1"),
        ("override: {train_size: 60000}", "cifar10 has only 50000"),
        ("override: {dataset: cifar-10}", "Did you mean `cifar10`?"),
        ("override: {weights: start.pt}", "there is no such file"),
        ("override: {weights: imagenet, model: resnet8}", "names none for resnet8"),
        ("override: {weights: imagenet, width: 32}", "fits `stem: imagenet` and `width: 64`"),
        (study("{set: {seed: 1}, vary: {seed: [2]}}"), "`seed` in both `set` and `vary`"),
        (study("{set: {seed: [1, 2]}}"), "Lists go under `vary`"),
        (study("{vary: {seed: []}}"), "is an empty list"),
        (study("{vary: {alfa: [1]}}"), "Did you mean `alpha`?"),
        (study("{vary: {lr: [1], kind: {a: {lr: 2}}}}"), "sets `lr` in both"),
        (study("{methods: [fedadm]}"), "Did you mean `fedadam`?"),
        (study("{methods: [nn], set: {holdout: 0}}"), "`nn` needs hold-out samples"),
        (study("{methods: [dense], set: {norm: group}}"), "norm is group. Set `norm: batch`"),
        (study("{methods: [adi], set: {norm: frozen_batch}}"), "Set `norm: batch`"),
        (study("{methods: [fedavg_oneshot], set: {model: mixed}}"), "needs one architecture"),
        (study("{methods: [feddf], set: {model: mixed}}"), "needs one architecture"),
        (study("{methods: [feddf], set: {feddf.dataset: cifar10}}"), "the clients' own images"),
        (study("{methods: [fusefl], set: {model: resnet8}}"), "Use resnet10 or a deeper"),
        (study("{methods: [fusefl], set: {epochs: 3}}"), "Raise `epochs`, or use fewer stages"),
        (study("{methods: [fusefl], set: {weights: imagenet}}"), "`fusefl.width: 64`"),
        ("override: {fusefl.stages: 3}", "1, 2, 4 or 8"),
        ("override: {model: mixed, weights: imagenet}", "no one set of weights fits"),
        ("override: {spurious_clients: 21}", "only 20 clients"),
        (study("{special_cases: [{where: {alfa: 1}, set: {lr: 1}}]}"), "Did you mean `alpha`?"),
        (
            study("{vary: {lr: [1, 2]}, special_cases: [{where: {seed: 1}, set: {lr: 1}}]}"),
            "sets `lr`, which the study varies",
        ),
        ("studies: {../up: {methods: [nn]}}", "A study's name is its folder"),
        (
            study(f"{{vary: {{seed: {[*range(200)]}, epochs: {[*range(1, 200)]}}}}}"),
            "the limit is 20,000",
        ),
    ],
    ids=lambda value: value[:40],
)
def test_mistakes_are_named_with_their_fix(layer, message):
    with pytest.raises(UserError, match=re.escape(message)):
        runs(layer)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_as_editors_save_them(tmp_path, encoding):
    text = "run: ['007']\r\nstudies:\r\n  007: {methods: nn}  # café\r\ndefaults: {lr: 5e-5}\r\n"
    (tmp_path / "c.yaml").write_bytes(text.encode(encoding))
    (run,) = expand_studies(load_config([tmp_path / "c.yaml"]))["007"].runs
    assert run.settings["lr"] == 0.00005


def test_a_key_given_twice_is_refused(tmp_path):
    (tmp_path / "c.yaml").write_text("override:\n  lr: 1\n  lr: 2\n")
    with pytest.raises(UserError, match=r"line 3 .*`lr` is given twice"):
        load_config([tmp_path / "c.yaml"])
