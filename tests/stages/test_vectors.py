"""Every kind of method on a table and on vectors, against scikit-learn where it has the same."""

import numpy as np
import pytest
from checkout import tiny
from pipeline import REPORT_RULES, make_figures, results, run_all
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import Ridge
from tables import wines

from oneshot_fl import api
from oneshot_fl.config.load import parse_config
from oneshot_fl.errors import UserError
from oneshot_fl.methods import METHODS
from oneshot_fl.plan.plan import Plan
from oneshot_fl.sites.inspection import describe
from oneshot_fl.stages.cost import Workload
from oneshot_fl.store.results import Result

HEADS = ["gaussian_head", "ridge_head"]
TRAINED = ["average", "weighted_average", "nn", "fedavg_oneshot", "fisher_merge", "regmean"]
TRAINED += ["fedfisher", "fedavg", "central"]
WHOLE = {"dataset": "wine", "train_size": None, "test_size": None, "model": "mlp"}
SETTINGS = {"partition": "natural", "lr": 0.1, "same_init": True, "holdout": 0.2, "nn.lr": 0.05}
SETTINGS |= {
    "fedavg.rounds": 12,
    "fedavg.lr": 0.1,
    "fedfisher.steps": 20,
    "gaussian_head.shrinkage": 1e-12,
}


def on_wine(path):
    return {"datasets": {"wine": {"path": str(path), "label": "cultivar"}}}


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    wines().to_csv(path := tmp_path_factory.mktemp("table") / "wine.csv", index=False)
    return path


@pytest.fixture(scope="module")
def plan(table):
    study = {"set": SETTINGS, "methods": HEADS + TRAINED}
    more = {"epochs": 25, "nn.epochs": 60}
    return run_all(table.parent / "results", study, top=on_wine(table), **WHOLE, **more)


@pytest.fixture(scope="module")
def outcomes(plan):
    return {result.info["provenance"]["settings"]["method"]: result for result in results(plan)}


@pytest.fixture(scope="module")
def dataset(plan):
    (path,) = plan.store.glob("datasets/*/*/result.safetensors")
    return Result(path)


def test_every_method_learns_and_labels_the_table_as_it_was_scored(outcomes, table):
    tested = (wines()["split"] == "test").to_numpy()
    assert set(outcomes) == {*HEADS, *TRAINED}
    for name, result in outcomes.items():
        assert result.info["accuracy"] > 80, name  # the largest class is 40%
        found = api.predict(result.path.parent, table)[tested]
        right = 100 * (found["label"] == found["true_label"]).mean()
        assert right == pytest.approx(result.info["accuracy"]), name


def test_the_heads_are_scikit_learns(outcomes, dataset):
    x, y, test = (dataset[k] for k in ("train_images", "train_labels", "test_images"))
    x, test = x.astype(float), test.astype(float)
    gaussian, ridge = (api.load_model(outcomes[name].path.parent) for name in HEADS)
    analysis = LinearDiscriminantAnalysis(solver="lsqr", shrinkage=None).fit(x, y)
    assert gaussian.probabilities(test) == pytest.approx(analysis.predict_proba(test), abs=1e-4)
    penalty = 0.05 / 0.95 * len(x) * x.var(axis=0).mean()
    regression = Ridge(alpha=penalty).fit(x, np.eye(3)[y])
    assert ridge.scores(test) == pytest.approx(regression.predict(test), abs=1e-8)


def test_the_scaling_is_counted(outcomes, plan):
    features, names = 13 + 1 + 4, len("chêne steel clay  ".encode())
    up, down = 3 * (13 * 24 + names), 3 * (13 * 16 + names)
    parameters = (features + 1) * 16 + 17 * 16 + 17 * 3
    average, head = outcomes["average"].info, outcomes["gaussian_head"].info
    assert (average["upload_bytes"], average["download_bytes"]) == (3 * 4 * parameters + up, down)
    statistics = 8 * (2 * 3 + 3 * features + features * (features + 1) // 2)
    assert head["upload_bytes"] == 3 * statistics + up
    assert outcomes["central"].info["upload_bytes"] == 118 * (4 * features + 8)
    planned = Workload(plan.studies["mine"].rows[2].job).size
    assert planned.parameters == average["model_size"]["parameters"] == parameters
    assert planned.multiply_adds == average["model_size"]["multiply_adds"]


def test_the_report_and_inspect_show_the_columns(plan, dataset):
    make_figures(plan, *(rule for rule in REPORT_RULES if "plot" in rule))
    page = (plan.root / "report.html").read_text(encoding="utf-8")
    inspected = "\n".join(describe(dataset.path, None, {}))
    assert "categories: chêne, clay, steel" in inspected
    assert "categories" in page and "chêne" not in page  # which is shared, so it shows no cell
    assert "training samples" in page and "training samples" in inspected
    table = (plan.root / "mine/comparison.md").read_text(encoding="utf-8")
    assert "wine (MLP at width 16, 118 training samples" in table


def test_a_file_to_label_needs_the_models_columns(outcomes, tmp_path):
    model, frame = api.load_model(outcomes["central"].path.parent), wines()
    frame.to_csv(tmp_path / "whole.csv", index=False)
    frame.iloc[:, ::-1].drop(columns="cultivar").to_csv(tmp_path / "new.csv", sep=";", decimal=",")
    whole, new = (api.predict(model, tmp_path / name) for name in ("whole.csv", "new.csv"))
    assert new["confidence"].tolist() == whole["confidence"].tolist()
    assert new["true_label"].isna().all()
    frame.drop(columns="hue").to_csv(tmp_path / "less.csv")
    with pytest.raises(UserError, match="lacks columns that the model reads: hue"):
        api.predict(model, tmp_path / "less.csv")
    with pytest.raises(UserError, match="Give a CSV file"):
        api.predict(model, tmp_path)


def test_a_model_finds_its_own_scaling_among_equal_arrays(tmp_path):
    frame, found = wines(), []
    for factor in (1, 4):
        path = tmp_path / f"times{factor}.csv"
        frame.assign(proline=factor * frame["proline"]).to_csv(path, index=False)
        study = {"set": {"label_noise": 0.1}, "methods": ["average"]}
        (result,) = results(run_all(tmp_path / "results", study, top=on_wine(path), **WHOLE))
        found.append(api.predict(result.path.parent, path)["confidence"].tolist())
    assert found[0] == found[1]


def planned(folder, path, methods, **settings):
    study = {"results_dir": folder, "studies": {"mine": {"methods": methods}}}
    return Plan(parse_config(tiny(study, on_wine(path), **WHOLE | settings)))


def test_what_needs_images_says_so_when_planning(table, tmp_path):
    needy = {name for name, method in METHODS.items() if "images" in method.needs}
    assert needy >= {"dense", "dafl", "adi", "coboosting", "feddf", "fusefl", "fedov", "fafi"}
    cases = [([name], {}) for name in needy] + [(["ridge_head"], {"ridge_head.flips": True})]
    settings = {"model": "lenet", "augment": "crop", "spurious_clients": 1, "image_size": 32}
    cases += [(["average"], {key: value}) for key, value in settings.items()]
    cases += [(["gaussian_head"], {"weights": "imagenet"})]
    cases += [(["feddf"], {"dataset": "digits", "feddf.dataset": "wine"})]
    for methods, more in cases:
        with pytest.raises(UserError, match=r"needs images"):
            planned(tmp_path, table, methods, **more)


def test_saving_a_table_again_renames_nothing_and_an_edit_does(tmp_path):
    def names():
        return [job.name for job in planned(tmp_path, path, ["average"]).pending()]

    (frame := wines()).to_csv(path := tmp_path / "wine.csv", index=False)
    first = names()
    frame.to_csv(path, sep=";", decimal=",", encoding="cp1252", na_rep="NA")
    assert names() == first
    frame.loc[0, "hue"] += 0.01
    frame.to_csv(path, index=False)
    assert not set(names()) & set(first)


PLUGIN = """
from torch import nn
from oneshot_fl.api import register_method, register_model

@register_model("flat")
def flat(classes, features):
    return nn.Sequential(nn.Flatten(), nn.Linear(features, classes))

@register_method("first_model", gets="models", needs=["classifier"])
def first_model(server):
    return server.outcome(server.teachers.models[0])
"""


def test_plug_ins_on_embeddings(tmp_path):
    draw, labels = np.random.default_rng(0), np.arange(200) % 4
    features = draw.normal(size=(4, 24))[labels] + draw.normal(size=(200, 24))
    np.savez(file := tmp_path / "text.npz", features=features.astype(np.float16), labels=labels)
    (tmp_path / "own.py").write_text(PLUGIN)
    top = {"datasets": {"wine": {"path": str(file)}}, "plugins": [str(tmp_path / "own.py")]}
    study = {"set": {"partition": "iid", "lr": 0.1}, "methods": ["first_model", "ridge_head"]}
    plan = run_all(tmp_path / "results", study, top=top, **WHOLE | {"model": "flat", "epochs": 5})
    np.savez(tmp_path / "new.npz", features=features)
    for result in results(plan):
        assert result.info["accuracy"] > 90
        found = api.predict(result.path.parent, tmp_path / "new.npz")
        assert (found["label"] == labels.astype(str)).mean() > 0.9
    assert results(plan)[0].info["deployed_size"]["parameters"] == 25 * 4


def test_the_mlp_learns_images_too(tmp_path):
    study = {"set": {"lr": 0.02}, "methods": ["central"]}
    plan = run_all(tmp_path, study, model="mlp", width=32, train_size=400, epochs=10)
    (result,), (row,) = results(plan), plan.studies["mine"].rows
    assert result.info["accuracy"] > 70
    assert result.info["model_bytes"] == 4 * Workload(row.job).size.parameters
