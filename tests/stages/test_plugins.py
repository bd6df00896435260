"""A user's own method, model and partition."""

import sys
from collections import Counter
from importlib import import_module

import numpy as np
import pytest
from checkout import ROOT, tiny
from digit_files import write_digits
from federations import make_federation, run_interrupted
from fusions import make_server
from pipeline import make_figures, results, run_all

from oneshot_fl import api, methods
from oneshot_fl.config import plugins, registry
from oneshot_fl.config.load import parse_config
from oneshot_fl.errors import UserError
from oneshot_fl.plan.own_models import check_own_models
from oneshot_fl.plan.plan import Plan
from oneshot_fl.report.csvfile import read_csv
from oneshot_fl.store.results import Result
from oneshot_fl.store.resume import Resume
from oneshot_fl.training.client import train_alone

PLUGIN = """
import numpy as np
from torch import nn

from oneshot_fl.api import Outcome, Settings, register_method, register_model, register_partition
from own_helpers import first

HIDDEN = 12
SCALE = 1.0


class Small(nn.Module):
    def __init__(self, classes, side):
        super().__init__()
        self.conv, self.drop = nn.Conv2d(3, HIDDEN, 4, 4), nn.Dropout(0.3)
        self.norm, self.fc = nn.LazyBatchNorm1d(), nn.LazyLinear(classes)
        self.conv.bias.requires_grad_(False)
        self.unused = nn.Linear(2, 2)

    def forward(self, x):
        return self.fc(self.drop(self.norm(self.conv(x).view(len(x), -1))))


@register_model("small")
def small(classes, image_size):
    return Small(classes, image_size)


@register_partition("in_turn")
def in_turn(labels, clients):
    return [np.arange(start, len(labels), clients) for start in range(clients)]


class Options(Settings):
    epochs: int = 1


@register_method("first_client", settings=Options)
def first_client(ensemble, settings):
    return Outcome.of((SCALE * first(ensemble.test_logits)).argmax(-1), ensemble.test_labels, 8)


@register_method("first_model", gets="models")
def first_model(server):
    logits = [server.teachers.models[0](batch) for batch in server.test_set.in_order()]
    return Outcome.of(np.vstack(logits).argmax(-1), server.test_set.labels.numpy(), 8)


@register_method("untrained", gets="samples")
def untrained(federation):
    return Outcome(federation.trainer().accuracy(federation.test_set()), 0)
"""
OWN = ["first_client", "first_model", "untrained"]
STUDY = {"methods": [*OWN, "average", "fedavg", "fedavg_oneshot"]}
GENERATOR = {"noise": 8, "generator_width": 4}
STUDENTS = {
    "feddf": {"steps": 4},
    "dafl": GENERATOR | {"steps": 4},
    "adi": {"steps": 3, "image_steps": 2},
    **dict.fromkeys(["dense", "coboosting"], GENERATOR | {"generator_steps": 2}),
}
OVERRIDE = {"model": "small", "partition": "in_turn", "fedavg.rounds": 2}


@pytest.fixture
def plugin(tmp_path):
    (tmp_path / "own_helpers.py").write_text("def first(rows):\n    return rows[0]\n")
    (tmp_path / "my plugin.py").write_text(PLUGIN)
    return tmp_path / "my plugin.py"


def planned(plugin, **override):
    top = {"plugins": [str(plugin)], "results_dir": plugin.parent, "studies": {"mine": STUDY}}
    return Plan(parse_config(tiny(top, **OVERRIDE | override)))


def test_all_three_kinds_run_and_appear_in_the_same_table(plugin, tmp_path):
    plan = run_all(tmp_path, STUDY, top={"plugins": [str(plugin)]}, **OVERRIDE)
    make_figures(plan, "plot_partition", "plot_study", "report")
    table = read_csv(tmp_path / "mine/summary.csv", ["mean"]).set_index("method")["mean"]
    assert list(table.index) == STUDY["methods"]
    client = Result(next(job for job in plan.jobs() if job.rule == "train_client").result)
    labels = Result(plan.jobs()[0].result)["test_labels"]
    alone = 100 * np.mean(client["checkpoints/test"][-1].argmax(-1) == labels)
    assert table["first_client"] == table["first_model"] == alone > table["untrained"]
    assert results(plan)[0]["class_counts"].sum(axis=1).tolist() == [40, 40]
    images = write_digits(tmp_path / "new", range(2), 2)
    assert len(api.predict(results(plan)[3].path, images)) == 4


@pytest.mark.parametrize(
    ("old", "new", "rerun"),
    [
        ("HIDDEN = 12", "# wide\nHIDDEN = (12)\n\ndef unused(): pass", {}),
        ("import Outcome,", "import Ensemble, Outcome,", {}),
        ("SCALE = 1.0", "SCALE = 2.0", {"train_aggregator": 1}),
        ("epochs: int = 1", "epochs: int = 2", {"train_aggregator": 1}),
        ("return rows[0]", "return rows[1]", {"train_aggregator": 1}),
        ("models[0]", "models[1]", {"combine_models": 1}),
        ("HIDDEN = 12", "HIDDEN = 13", "all but the split"),
        ("in range(clients)]", "in range(clients)][::-1]", "all"),
        ("SCALE = 1.0", "SCALE = 1.0\nnp.random.seed(1)", "all"),
    ],
)
def test_an_edit_reruns_only_the_jobs_that_can_reach_it(plugin, old, new, rerun):
    before = planned(plugin).jobs()
    for file in (plugin, plugin.with_name("own_helpers.py")):
        file.write_text(file.read_text().replace(old, new))
    plugins._loaded.clear()  # as in a new process
    known = {job.result for job in before}
    changed = Counter(job.rule for job in planned(plugin).jobs() if job.result not in known)
    if isinstance(rerun, str):
        rerun = Counter(job.rule for job in before[1 if rerun == "all" else 2 :])
    assert changed == rerun


def test_a_plug_in_from_a_package_follows_its_own_imports(tmp_path, monkeypatch):
    (package := tmp_path / "site-packages/own_lab").mkdir(parents=True)
    (package / "__init__.py").write_text(PLUGIN.replace("from own_helpers", "from .helpers"))
    monkeypatch.syspath_prepend(package.parent)
    digests = []
    for index in "01":
        (package / "helpers.py").write_text(f"first = lambda rows: rows[{index}]")
        api.load_plugins(["own_lab"])
        digests.append([registry.PLUGINS[k].digest for k in ("method/first_client", "model/small")])
        del sys.modules["own_lab"], sys.modules["own_lab.helpers"]
    assert [old == new for old, new in zip(*digests, strict=True)] == [False, True]


def test_a_function_that_a_helper_makes_follows_the_file_that_asked_for_it(plugin):
    helper = "def make(k):\n    return lambda ensemble: k\n"
    plugin.with_name("own_helpers.py").write_text(helper)
    start = "from own_helpers import make\nfrom oneshot_fl.api import register_method\n"
    digests = set()
    for k in (3, 5):
        plugin.write_text(f"{start}register_method('top')(make({k}))")
        api.load_plugins([str(plugin)])
        digests.add(registry.PLUGINS["method/top"].digest)
    assert len(digests) == 2


def test_two_helpers_of_one_name_are_refused(plugin, tmp_path):
    (other := tmp_path / "other").mkdir()
    (other / "own_helpers.py").write_text("first = min")
    (other / "b.py").write_text(PLUGIN.replace('("', '("other_'))
    with pytest.raises(UserError, match="imports `own_helpers`, which is there, but Python finds"):
        api.load_plugins([str(plugin), str(other / "b.py")])


def test_what_a_model_freezes_is_no_upload(plugin, tmp_path):
    plan = run_all(
        tmp_path, {"methods": ["average"]}, top={"plugins": [str(plugin)]}, model="small"
    )
    client = Result(next(job for job in plan.jobs() if job.rule == "train_client").result)
    stored = Result(client.path.with_name("final.safetensors")).under("network.")
    sent = [v for k, v in stored.items() if k not in ("conv.bias", "norm.num_batches_tracked")]
    assert results(plan)[0].info["upload_bytes"] == 2 * sum(value.nbytes for value in sent)


def test_a_model_with_dropout_resumes_bit_for_bit(plugin, tmp_path):
    api.load_plugins([str(plugin)])
    federation = make_federation(tmp_path, model="small")

    def run(resume):
        return train_alone(federation, 0, resume, lambda *_: None)

    np.testing.assert_equal(run_interrupted(run, tmp_path / "state", 3), run(Resume()))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"first_client"', '"average"', "The name `average` in .* is taken"),
        ('"first_client"', '"a/b"', "Use letters, digits and underscores"),
        ("(labels, clients)", "(labels, sites)", "takes `sites`. It may take: alpha, clients"),
        ("epochs: int = 1", "epochs: int", "all have defaults"),
        ("SCALE = 1.0", "SCALE = 1 / 0", "failed to load, line 9: ZeroDivisionError"),
        ("np.arange(start,", "np.arange(0,", "each of the 80 samples exactly once"),
        ("LazyLinear(classes)", "LazyLinear(3)", r"logits of shape \(N, 10\)"),
        ("test_logits)).argmax(-1)", "test_logits))", "Take the argmax"),
        ("return Outcome(fed", "return (fed", "`untrained` returned"),
    ],
)
def test_a_plug_ins_mistake_is_explained(plugin, tmp_path, old, new, message):
    plugin.write_text(PLUGIN.replace(old, new))
    with pytest.raises(UserError, match=message):
        run_all(tmp_path, STUDY, top={"plugins": [str(plugin)]}, **OVERRIDE)


@pytest.mark.parametrize("method", STUDENTS)
def test_a_model_with_dropout_is_distilled_and_resumes_bit_for_bit(plugin, tmp_path, method):
    api.load_plugins([str(plugin)])
    federation = make_federation(tmp_path, model="small")
    teachers, other = make_server(federation).teachers.models, federation.dataset["test_images"]
    settings = methods.METHODS[method].server.settings(epochs=3, batch_size=4, **STUDENTS[method])

    def run(resume):
        server = make_server(federation, teachers, other)
        return vars(import_module(f"oneshot_fl.methods.{method}").run(server, settings, resume))

    np.testing.assert_equal(run_interrupted(run, tmp_path / "state", 4), run(Resume()))


@pytest.mark.parametrize(
    ("method", "old", "new", "message"),
    [
        ("dense", "nn.LazyBatchNorm1d()", "nn.Identity()", "none that keeps statistics"),
        ("dafl", "nn.LazyLinear(classes)", "nn.AdaptiveAvgPool1d(classes)", "last torch.nn.Linear"),
    ],
)
def test_a_model_that_lacks_what_a_method_needs_is_refused_first(plugin, method, old, new, message):
    top = {"plugins": [str(plugin)], "results_dir": plugin.parent}
    config = tiny(top, {"studies": {"mine": {"methods": [method]}}}, model="small")
    check_own_models(Plan(parse_config(config)).jobs())
    plugin.write_text(PLUGIN.replace(old, new))
    with pytest.raises(UserError, match=message):
        check_own_models(Plan(parse_config(config)).jobs())


def test_a_model_that_is_named_like_a_small_built_in_one_takes_its_place(plugin, tmp_path):
    plugin.write_text(PLUGIN.replace('"small"', '"cnn"'))
    study, found = {"methods": ["fedavg_oneshot"]}, []
    for top in ({}, {"plugins": [str(plugin)]}):
        plan = run_all(tmp_path, study, top=top, model="cnn")
        make_figures(plan, "plot_partition", "plot_study", "report")
        (parameters,) = read_csv(tmp_path / "mine/metrics.csv")["parameters"]
        found.append(
            (Result(results(plan)[0].path.with_name("final.safetensors")).names[0], parameters)
        )
        assert len(api.predict(results(plan)[0].path, write_digits(tmp_path / "new", [1], 2))) == 2
    # The convolution, the norm and the classifier on its 12 × 8 × 8 values, and the unused layer.
    own = 12 * 49 + 2 * 768 + 10 * 769 + 6
    assert found == [("convs.0.0.bias", "34634"), ("network.conv.bias", str(own))]


def test_what_needs_a_resnet_is_refused(plugin):
    with pytest.raises(UserError, match="`freeze` is set"):
        planned(plugin, freeze=0.5)
    with pytest.raises(UserError, match=r"added under `plugins`. Did you mean `small`\?"):
        planned(plugin, model="smal")


def test_the_example_appears_in_a_papers_table(tmp_path):
    study = {"methods": ["average", "vote"], "vary": {"alpha": [0.1]}}
    top = {"plugins": [str(ROOT / "examples/vote.py")], "run": ["fusefl_costs"]}
    top["studies"] = {"fusefl_costs": study}
    plan = run_all(tmp_path, {}, top=top, vote={"temperature": 2})
    make_figures(plan, "plot_partition", "plot_study", "report")
    assert "vote" in (tmp_path / "tables/fusefl_table_costs.md").read_text()
