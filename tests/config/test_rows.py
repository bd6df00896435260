"""Two distinct runs never share a row."""

import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from oneshot_fl.config.load import parse_config
from oneshot_fl.errors import UserError
from oneshot_fl.plan.studies import expand_studies


def runs(methods, vary, *cases, override=None, **fixed):
    special = [{"where": where, "set": changes} for where, changes in cases]
    study = {"methods": methods, "set": fixed, "vary": vary, "special_cases": special}
    top = {"run": "s", "studies": {"s": study}, "override": override}
    top["defaults"] = {"partition": "dirichlet"}
    return expand_studies(parse_config(top), clients_in=lambda dataset: 7)["s"].runs


@pytest.mark.parametrize("alphas", [[0.1, 1], [1, 0.1]])
def test_a_special_case_on_an_unused_axis_gives_a_row_for_each_run(alphas):
    vary = {"alpha": alphas, "nn.hidden": [1, 2], "seed": [1, 2]}
    found = runs(["central"], vary, ({"alpha": 0.1, "seed": 1}, {"lr": 0.001}))
    assert sorted((r.columns["alpha"], r.columns["seed"], r.settings["lr"]) for r in found) == [
        (0.1, 1, 0.001), (0.1, 2, 0.0025), (1, 1, 0.0025), (1, 2, 0.0025),
    ]  # fmt: skip
    assert {run.columns["nn.hidden"] for run in found} == {None}


AXES = {
    "alpha": [0.1, 1.0, 5.0],
    "clients": [2, 3],
    "epochs": [4, 8],
    "nn.hidden": [1, 2],
    "seed": [1, 2],
    "arm": {"a": {"softmax": "all"}, "b": {"softmax": "present"}},
}
CONDITIONS = {key: values for key, values in AXES.items() if key != "arm"}
CONDITIONS |= {"softmax": ["present"], "method": ["central", "nn"]}
CHANGES = [{"lr": 0.1}, {"lr": 0.2}, {"model": "resnet10"}, {"partition": "iid"}]
CHANGES += [{"partition": "natural"}, {"dataset": "mnist"}]
METHODS = ["central", "fedavg", "nn", "ridge_head"]


@st.composite
def studies(draw):
    keys = draw(st.lists(st.sampled_from(list(AXES)), min_size=1, max_size=3, unique=True))
    asked = st.sampled_from(["softmax" if key == "arm" else key for key in [*keys, "method"]])
    wheres = st.lists(asked, min_size=1, max_size=2).map(
        lambda chosen: {key: draw(st.sampled_from(CONDITIONS[key])) for key in chosen}
    )
    cases = draw(st.lists(st.tuples(wheres, st.sampled_from(CHANGES)), min_size=1, max_size=3))
    return {key: AXES[key] for key in keys}, cases


@settings(max_examples=60, derandomize=True, database=None, deadline=None)
@given(studies(), st.randoms())
def test_rows_hold_each_run_under_its_own_labels_in_any_order(study, random):
    vary, cases = study

    def shuffled(items):
        return random.sample(list(items), len(items))

    def table(methods, axes):
        found = runs(methods, axes, *cases)
        # A table groups by the axes and the method, and by no other column.
        rows = {
            (r.method, *(r.columns[key] for key in vary)): (r.columns, r.settings) for r in found
        }
        assert len(rows) == len(found)
        return rows

    rows = table(METHODS, vary)
    other = {key: vary[key] if key == "arm" else shuffled(vary[key]) for key in shuffled(vary)}
    assert table(shuffled(METHODS), other) == rows

    # The reference: each cell as a study of its own, in which nothing can merge.
    expected = []
    for labels in itertools.product(*vary.values()):
        cell = dict(zip(vary, labels, strict=True))
        fixed = AXES["arm"].get(cell.get("arm"), {}) | {k: cell[k] for k in cell.keys() - {"arm"}}
        for alone in runs(METHODS, {}, *cases, **fixed):
            expected.append(alone.settings)
            assert any(
                (method, used) == (alone.method, alone.settings)
                and all(a in (None, b, 7) for a, b in zip(shown, labels, strict=True))
                for (method, *shown), (_, used) in rows.items()
            )
    assert all(used in expected for _, used in rows.values())


def test_overrides_of_bundles_and_settings_in_any_order():
    vary = {"kind": {"base": {}, "frozen": {"freeze": 0.25}, "slow": {"lr": 1e-4}}}
    for kinds in itertools.permutations(["frozen", "base"]):
        for override in ({"freeze": 0, "kind": [*kinds]}, {"kind": [*kinds], "freeze": 0}):
            assert [r.columns["kind"] for r in runs(["nn"], vary, override=override)] == ["base"]


def test_a_bundle_needs_a_name():
    with pytest.raises(UserError, match="a bundle without a name"):
        runs(["nn"], {"kind": {"": {"lr": 1}, "b": {}}})


@pytest.mark.parametrize(
    ("where", "rates"),
    [
        ({"image_size": 32}, [1, 2]),
        ({"image_size": 64}, [2, 1]),
        ({"image_size": None}, [1, 1]),
        ({"augment": "crop_flip", "image_size": 32}, [1, 2]),
        ({"augment": "auto"}, [1, 1]),
        ({"clients": 7}, [1, 1]),
    ],
)
def test_a_condition_sees_what_a_default_comes_to(capsys, where, rates):
    vary = {"dataset": ["cifar10", "tiny_imagenet"]}
    found = runs(["nn"], vary, (where, {"lr": 1}), lr=2, partition="natural")
    assert [run.settings["lr"] for run in found] == rates
    assert not capsys.readouterr().err


def test_a_default_is_resolved_after_the_case_that_makes_the_run_possible():
    mend, ask = ({"method": "nn"}, {"holdout": 0.1}), ({"image_size": 32}, {"lr": 1})
    assert runs(["nn"], {}, mend, ask, holdout=0)[0].settings["lr"] == 1


def test_a_case_that_matches_no_cell_is_pointed_out(capsys):
    vary, case = {"alpha": [0.1, 1]}, ({"alpha": 1}, {"lr": 1})
    runs(["nn"], vary, case, override={"alpha": 0.1})
    assert not capsys.readouterr().err
    runs(["nn"], vary, case, ({"alpha": 0.01}, {"lr": 1}), override={"alpha": 0.1})
    (line,) = capsys.readouterr().err.splitlines()
    assert "special case 2 of study s matches no cell" in line
