"""Config files and flags as people type them."""

import json
import re
from pathlib import Path

import pytest
import yaml
from checkout import ROOT

from oneshot_fl.config.load import load_config
from oneshot_fl.config.typed_yaml import read_yaml
from oneshot_fl.errors import UserError
from oneshot_fl.plan.studies import expand_studies

STUDY = "run: [s]\nstudies:\n  s:\n    methods: [nn, ridge_head]\n    "


@pytest.fixture
def load(tmp_path):
    def load(text, *entries):
        (tmp_path / "c.yaml").write_text(text)
        return load_config([tmp_path / "c.yaml"], entries=entries)

    return load


def settings(config, key):
    (study,) = expand_studies(config).values()
    return list(dict.fromkeys(run.settings[key] for run in study.runs if key in run.settings))


@pytest.mark.parametrize(
    ("key", "typed", "meant"),
    [
        ("seed", "010", [10]),
        ("seed", "[08, 09, 010]", [8, 9, 10]),
        ("seed", "[1,2,3]", [1, 2, 3]),
        ("seed", "0x10", [16]),
        ("epochs", "1e3", [1000]),
        ("train_size", "10_000", [10_000]),
        ("lr", "1e-3", [0.001]),
        ("lr", "[.5, +1., 0.10]", [0.5, 1.0, 0.1]),
        ("same_init", "[no, on, false]", [False, True]),
        ("nn.hidden", "040", [40]),
    ],
)
def test_a_value_is_read_as_it_was_meant(load, key, typed, meant):
    in_file = load(f"{STUDY}vary:\n      {key}: {typed}\n")
    for config in (in_file, load(STUDY, f"override.{key}={typed}")):
        # A result's name is a digest of this spelling.
        assert repr(settings(config, key)) == repr(meant)


@pytest.mark.parametrize(
    "name", ["007", "1.10", "no", "1e3", "12:30", "2024-13-01", "1_0", "<B> & co"]
)
def test_a_name_stays_as_it_was_typed(load, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    config = load(
        "run: [N]\nresults_dir: N\ndatasets:\n  N:\n    path: N\noverride:\n  kind: N\n"
        "studies:\n  N:\n    methods: nn\n    set:\n      dataset: N\n"
        "    vary:\n      kind:\n        N:\n        other:\n".replace("N", name)
    )
    (run,) = expand_studies(config)[name].runs
    assert [run.columns["dataset"], run.columns["kind"]] == [name, name]
    assert config.results_dir == config.datasets[name].path == Path(name)


def doubling(inner):
    levels = (f"a{n}: &a{n} {inner.replace('X', f'*a{n - 1}')}\n" for n in range(1, 45))
    return "a0: &a0 {k: 1}\n" + "".join(levels)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (STUDY + "vary: {seed: 90, 91, 92}", "line 5 is refused: the comma ends `seed` at 90"),
        (STUDY + "vary: {seed: 90, 91, 92, lr: 1}", "write `seed: [90, 91, 92]`"),
        (STUDY + "vary: {dataset: mnist, svhn}", "write `dataset: [mnist, svhn]`"),
        (STUDY + "vary: {alpha:0.5}", "Write `alpha: 0.5`"),
        (STUDY + "vary: {kind: {a: {}, b: {lr=0.5}}}", "Write `lr: 0.5`"),
        (STUDY + "vary: {kind: {a: {}}, alpha 0.5}", "Write `alpha: 0.5`"),
        (STUDY + "vary: {alpha}", "`alpha` has no value"),
        (STUDY + "set: {affinity: 0,5}", "Numbers are written like 0.05"),
        (STUDY + "vary: {weight_decay: [0,01]}", "each comma in `[0,01]` ends a number"),
        (STUDY + "vary: {affinity: [0,5, 1,5]}", "ends a number"),
        (STUDY + "vary:\n      seed: 90, 91", "in brackets: `[90, 91]`"),
        (STUDY + "vary:\n      seed: [90 91]", "in brackets: `[90, 91]`"),
        (STUDY + "vary:\n      alpha:0.5", "write `alpha: 0.5`"),
        (STUDY + "set:\n      alpha:0.5\n      lr: 1", "Put a space after each colon"),
        ("figures:\n  colours:\n    nn: #0072b2\n", "Write `'#0072b2'` in quotes"),
        (STUDY + "set:\n      lr: #0.01", "`lr` has no value"),
        (STUDY + "set: {epochs: 1:30}", "expected a number"),
        (STUDY + "set: {augment: off}", "is 'off': it must be 'auto', 'none'"),
        (STUDY + "set: {rescale: None}", "write `null`"),
        (STUDY + "set: {nn.lr: 1, nn: {lr: 2}}", "`nn.lr` is given twice"),
        (STUDY + "set: {ridge_head.shrinkage: 1e-30}", "shrinkage is 1e-30: it must be greater"),
        (STUDY + "set:\n\tlr: 1", "Use spaces, not tabs"),
        (STUDY + "set:\n    \xa0\xa0lr: 1", "no-break space"),
        (STUDY + "set: {{lr: 1}}", "Use single braces"),
        (STUDY + "set: {seed: !!int x}", "does not fit its `!!` tag"),
        (STUDY + "set: {seed: " + "9" * 5000 + "}", "finite number"),
        ("run: s\nstudies: {s: {methods: 'nn, fens'}}", "as a list: `[nn, fens]`"),
        ('results_dir: "C:\\Users"\n', "in single quotes"),
        ("run: <b>\nstudies: {<b>: {methods: nn}}", "so it cannot be '<b>'"),
        ("datasets: {a: {path: a, plugin: 1}}", "plugin is not a known key. Choose from: categ"),
        ("results_dir: <logs>/a", "<word> as a variable"),
        ("run: a\n---\nrun: b\n", "Remove the `---`"),
        ("run: !!python/name:os.getcwd\n", "could not determine a constructor"),
        ("run: " + "[" * 5000 + "]" * 5000, "more than 50 levels"),
        ("".join(f"{' ' * n}a:\n" for n in range(500)), "more than 50 levels"),
        ("override: &a {nn: *a}", "`*a` is inside its own anchor"),
        (doubling("[X, X]"), "aliases repeat more than 100,000"),
        (doubling("{<<: [X, X]}"), "aliases repeat more than 100,000"),
        (doubling("[[X]]"), "more than 50 levels"),
        ("#" * 5_000_001, "more than 5,000,000 bytes"),
    ],
    ids=lambda value: value.removeprefix(STUDY)[:30],
)
def test_what_yaml_would_misread_is_refused_with_the_fix(load, text, message):
    with pytest.raises(UserError, match=re.escape(message)):
        expand_studies(load(text))


def test_an_empty_file_does_not_stand_for_both_papers(tmp_path):
    (tmp_path / "c.yaml").write_text("# run: [mine]")
    with pytest.raises(UserError, match="is empty"):
        load_config([ROOT / "config/config.yaml", tmp_path / "c.yaml"])


def test_anchors_merges_and_bare_bundles_still_work(load):
    config = load(STUDY + "vary: {kind: {a: &a {lr: 1, epochs: 2}, b: {<<: *a, lr: 2}, c}}")
    assert (settings(config, "lr"), settings(config, "epochs")) == ([1, 2, 0.0025], [2, 500])


def test_a_colon_needs_no_space_before_a_bracket_or_a_comma(load):
    config = load(STUDY + "vary: {seed:[1,2], kind:{a:, b:}}")
    (study,) = expand_studies(config).values()
    assert {run.columns["kind"] for run in study.runs} == {"a", "b"}
    assert settings(config, "seed") == [1, 2]


def test_shipped_files_mean_the_same_to_any_yaml_reader():
    for path in [*ROOT.glob("config/*.yaml"), *ROOT.glob("profiles/*/cluster.yaml")]:
        plain = json.dumps(yaml.load(path.read_bytes(), yaml.CSafeLoader))
        numbers = re.sub(r'"(\d+e-?\d+)"', lambda found: str(float(found[1])), plain)
        assert read_yaml(path) == json.loads(numbers), path


def test_entries_merge_in_order_and_null_removes(load):
    entries = ["override={lr: 1, epochs: 2}", "override.epochs=3", "studies.s.vary.alpha=null"]
    config = load(STUDY + "vary: {alpha: [1, 2]}", *entries)
    assert [settings(config, key) for key in ("lr", "epochs", "alpha")] == [[1], [3], [0.1]]


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("epochs=1", "`--config override.epochs=1`"),
        ("override={epochs:1}", "Write `epochs: 1`"),
        ("91]", "Quote a word that has spaces"),
        ("override..lr=1", "Write KEY=VALUE"),
    ],
)
def test_a_mistyped_entry_shows_the_spelling_that_works(load, entry, message):
    with pytest.raises(UserError, match=re.escape(message)):
        load(STUDY, entry)
