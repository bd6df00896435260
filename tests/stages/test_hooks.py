"""A method's own client loss, upload and model."""

import ast
import json
from collections import Counter
from copy import deepcopy

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from checkout import ROOT, tiny
from digit_files import write_digits
from federations import make_federation, run_interrupted
from pipeline import REPORT_RULES, make_figures, results, run_plan
from sklearn.neighbors import NearestCentroid
from torch import nn

from oneshot_fl import api
from oneshot_fl.cli.schema import schema
from oneshot_fl.config import plugins
from oneshot_fl.config.load import parse_config
from oneshot_fl.config.syntax import without_planning
from oneshot_fl.data.images import Images
from oneshot_fl.errors import UserError
from oneshot_fl.models.build import load_weights, model_to_load
from oneshot_fl.plan.plan import Plan
from oneshot_fl.plan.report_jobs import plan_report_jobs, plugins_to_load
from oneshot_fl.plan.submissions import plan_submissions
from oneshot_fl.report.csvfile import read_csv
from oneshot_fl.store.results import Result
from oneshot_fl.store.resume import Resume
from oneshot_fl.training.client import train_alone

pytestmark = pytest.mark.slow

EXAMPLE = (ROOT / "examples/prototypes.py").read_text()
SMALL = {"model": "cnn", "image_size": 16, "lr": 0.01, "epochs": 5, "train_size": 200}
OPEN_SET = """
import numpy as np
import torch
from oneshot_fl.api import Outcome, Settings, register_method


def with_noise(client):
    def loss(images, labels):
        unknown = torch.full_like(labels, client.classes)
        logits = client.model(torch.cat([images, torch.randn_like(images)]))
        return client.loss(logits, torch.cat([labels, unknown]))

    return loss


class Sent(Settings):
    copies: int = 3


def sizes(client, settings):
    return {"sizes": np.full(settings.copies, len(client.samples), np.int16)}


def mix():
    return lambda logits: logits[..., :-1].sum(0)


@register_method(
    "open_set", loss=with_noise, extra_outputs=1, upload=sizes, upload_settings=Sent, load=mix
)
def open_set(ensemble):
    assert [each["sizes"][0] for each in ensemble.uploads] == list(ensemble.train_counts.sum(1))
    scores = mix()(ensemble.test_logits)
    return Outcome.of(scores.argmax(-1), ensemble.test_labels, ensemble.upload_bytes)
"""


def planned(folder, text=EXAMPLE, methods=("prototypes", "average"), top=None, **override):
    (folder / "mine.py").write_text(text)
    plugins._loaded.clear()  # as in a new process
    own = {"plugins": [str(folder / "mine.py")], "results_dir": folder}
    study = {"studies": {"mine": {"methods": list(methods)}}}
    return Plan(parse_config(tiny(own, study, top or {}, **SMALL | override)))


def of_rule(plan, rule):
    return [job for job in plan.jobs() if job.rule == rule]


def test_the_example_uploads_class_means_and_its_model_is_counted_stored_and_loaded(tmp_path):
    plan = run_plan(planned(tmp_path))
    make_figures(plan, "plot_partition", "plot_study", "report")
    data, split = (Result(job.result) for job in plan.jobs()[:2])
    client, upload = of_rule(plan, "train_client")[1], of_rule(plan, "compute_upload")[1]
    own = (split["owners"] == 1) & (split["held"] == 0)
    stored = Result(client.folder.path / "final.safetensors").under("")
    model = load_weights(model_to_load(client.settings.model, 10, 16), stored).eval()
    model.fc, labels = nn.Identity(), data["train_labels"][own]
    (inputs,) = Images(data["train_images"][own], labels, "half", torch.device("cpu")).in_order()
    expected = NearestCentroid().fit(model(inputs).detach().numpy(), labels)
    means = Result(upload.result)["means"][expected.classes_]
    np.testing.assert_allclose(means, expected.centroids_, atol=1e-5)

    numbers = ["accuracy", "upload_bytes", "parameters", "inference_macs"]
    ours, ensemble = read_csv(tmp_path / "mine/metrics.csv", numbers).to_dict("records")
    assert ours["accuracy"] > 80
    assert ours["upload_bytes"] == ensemble["upload_bytes"] + 2 * 4 * (10 * 512 + 10)
    assert ours["parameters"] == ensemble["parameters"]
    assert ours["inference_macs"] == ensemble["inference_macs"] + 2 * 10 * 512
    predicted = api.load_model(results(plan)[0].path).probabilities(data["test_images"]).argmax(1)
    assert 100 * np.mean(predicted == data["test_labels"]) == pytest.approx(ours["accuracy"])


SERVER = {"combine_models": 1}
UPLOADS = SERVER | {"compute_upload": 2}
CLIENTS = UPLOADS | {"train_client": 2}


@pytest.mark.parametrize(
    ("old", "new", "settings", "rerun"),
    [
        ("", "", {"prototypes.temperature": 1}, SERVER),
        ("", "", {"prototypes.pull": 1}, CLIENTS),
        ("Field(0.1, gt=0)", "Field(0.2, gt=0)", {}, SERVER),
        ("Field(0.1, ge=0)", "Field(0.2, ge=0)", {}, CLIENTS),
        ("logsumexp(0)", "amax(0)", {}, SERVER),
        ("members.sum(0)", "members.sum(dim=0)", {}, UPLOADS),
        ("mse_loss", "l1_loss", {}, CLIENTS),
        ("# (clients, classes)", "", {}, {}),
    ],
)
def test_a_change_reruns_from_the_step_that_it_belongs_to(tmp_path, old, new, settings, rerun):
    known = {job.result for job in planned(tmp_path).jobs()}
    jobs = planned(tmp_path, EXAMPLE.replace(old, new), **settings).jobs()
    assert Counter(job.rule for job in jobs if job.result not in known) == rerun


PROPERTY = "    @property\n    def weight(self):\n        return 2 * self.pull\n\n\nclass ServerSet"
WRAPPED = """
def scaled(loss, factor):
    @functools.wraps(loss, updated=())
    def make(client, settings):
        return lambda *batch: factor * loss(client, settings)(*batch)

    return make


@register_method("""
LAYOUTS = {
    "a property of the settings": (
        EXAMPLE.replace("\nclass ServerSet", PROPERTY), "2 * self.pull", "9 * self.pull", CLIENTS,
    ),
    "an upload under no_grad": (
        EXAMPLE.replace("def class_means", "@torch.no_grad()\ndef class_means"),
        "members.sum(0)", "members.sum(dim=0)", UPLOADS,
    ),
    "a loss that is made in the call": (
        "import functools\n" + EXAMPLE.replace("@register_method(", WRAPPED)
        .replace("loss=PulledLoss", "loss=scaled(PulledLoss, 2)"),
        "PulledLoss, 2", "PulledLoss, 3", CLIENTS,
    ),
    "a loss in another file": (
        EXAMPLE.replace("loss=PulledLoss", "loss=plain")
        .replace("import torch\n", "import torch\nfrom my_losses import plain\n"),
        "logsumexp(0)", "amax(0)", SERVER,
    ),
}  # fmt: skip


@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_edit_is_followed_in_other_layouts(tmp_path, layout):
    text, old, new, rerun = LAYOUTS[layout]
    (tmp_path / "my_losses.py").write_text("def plain(client):\n    return None\n")
    known = {job.result for job in planned(tmp_path, text).jobs()}
    jobs = planned(tmp_path, text.replace(old, new)).jobs()
    assert Counter(job.rule for job in jobs if job.result not in known) == rerun


def test_a_built_in_methods_private_hook_is_part_of_its_code():
    text = "def _a(): 1 + x\ndef _b(): 1 + y\n@register_method('m', loss=_a, work=_b)\ndef run(): z"
    kept = ast.unparse(without_planning(ast.parse(text)))
    assert "1 + x" in kept
    assert "1 + y" not in kept


def test_a_resnet_is_counted_as_the_built_in_methods_count_it(tmp_path):
    text = "from oneshot_fl.api import *\n@register_method('fresh', gets='models')\n"
    text += "def fresh(server):\n    return server.outcome(server.student)\n"
    plan = planned(tmp_path, text, ["fresh", "fedavg_oneshot"], model="resnet10", epochs=1)
    make_figures(run_plan(plan), *REPORT_RULES.keys() - {"collect_metrics"})
    assert read_csv(tmp_path / "mine/metrics.csv")["inference_macs"].nunique() == 1


def test_a_server_step_starts_with_torch_seeded(tmp_path):
    text = "import torch\nfrom oneshot_fl.api import *\n@register_method('guess')\ndef guess(e):\n"
    text += "    return Outcome.of(torch.randint(10, (40,)).numpy(), e.test_labels, 0)\n"
    plan = run_plan(planned(tmp_path, text, ["guess"], epochs=1))
    (job,), first = of_rule(plan, "train_aggregator"), results(plan)[0]["confusion"].copy()
    again = job.stage.run(job, Resume()).arrays["confusion"]
    np.testing.assert_equal(again, first)


def test_how_a_method_is_shown_remakes_its_tables_and_reaches_their_jobs(tmp_path):
    def stamps(plan):
        return {job.rule: job.drawing.recipe for job in plan_report_jobs(plan, tmp_path)}

    before = stamps(plan := planned(tmp_path))
    assert plugins_to_load(plan) == []
    plan = planned(tmp_path, EXAMPLE.replace("    load=", "    label='Ours',\n    load="))
    assert plugins_to_load(plan) == [str(tmp_path / "mine.py")]
    assert set(stamps(plan).values()).isdisjoint(before.values())
    planned(tmp_path)


def test_an_extra_output_is_no_class(tmp_path):
    """Neither for `softmax`, nor for the choice of checkpoints, nor as a prediction."""
    learned = {"checkpoint": "learned", "checkpoint_every": 1, "selector_seeds": 2, "epochs": 2}
    text = OPEN_SET.replace("upload=sizes, upload_settings=Sent, ", "").replace("assert", "#")
    plan = planned(tmp_path, text, ["open_set"], softmax="present", **learned)
    (chosen,) = of_rule(run_plan(plan), "select_checkpoints")
    assert Result(chosen.result)["learned/test"].shape == (2, 40, 11)
    text = text.replace("logits[..., :-1].sum(0)", "logits.sum(0) + 99 * (np.arange(11) > 9)")
    with pytest.raises(UserError, match="predicted class 10, but the last is 9"):
        run_plan(planned(tmp_path, text, ["open_set"], softmax="present", **learned))


def test_a_servers_model_is_scored_on_the_classes_alone(tmp_path):
    text = EXAMPLE.replace("    load=NearestPrototype,", "    extra_outputs=1,")
    text = text[: text.index("    sent = ")] + "    server.student.fc.bias.data[10] = 1e6\n"
    text += "    return server.outcome(server.student)\n"
    (result,) = results(run_plan(planned(tmp_path, text, ["prototypes"], epochs=1)))
    assert result["confusion"][:, 1].max() < 10


def test_an_upload_can_send_what_the_loss_learned(tmp_path):
    text = EXAMPLE.replace('"counts": counts}', '"counts": counts, **client.loss_state}')
    plan = run_plan(planned(tmp_path, text, ["prototypes"], epochs=1))
    client, upload = (
        Result(of_rule(plan, r)[1].result) for r in ("train_client", "compute_upload")
    )
    np.testing.assert_equal(upload["centres"], client["final/loss/centres"])


def test_an_upload_alone_shares_the_clients_of_other_methods(tmp_path):
    text = EXAMPLE.replace("    loss=PulledLoss,\n    loss_settings=ClientSettings,\n", "")
    counts = [len(of_rule(planned(tmp_path, each), "train_client")) for each in (EXAMPLE, text)]
    assert counts == [4, 2]


def test_clients_and_their_uploads_run_together_like_any_other(tmp_path):
    plan = planned(tmp_path, methods=["prototypes"], top={"clients_per_job": 2})
    clients, uploads = plan_submissions(plan, None, "cpu", tmp_path)["train_clients"].values()
    assert (len(clients.job), len(uploads.job), len(uploads.inputs["own"])) == (2, 2, 1)


def test_an_extra_output_learns_and_a_mix_of_predictions_loads(tmp_path):
    plan = run_plan(planned(tmp_path, OPEN_SET, ["open_set", "average"]))
    ours, ensemble = (result.info for result in results(plan))
    assert ours["upload_bytes"] == ensemble["upload_bytes"] + 2 * (4 * 513 + 3 * 2)
    client = of_rule(plan, "train_client")[0]
    assert Result(client.result)["checkpoints/test"].shape == (1, 40, 11)
    stored = Result(client.folder.path / "final.safetensors").under("")
    model = load_weights(model_to_load(client.settings.model, 11, 16), stored).eval()
    assert model(torch.randn(8, 3, 16, 16)).argmax(1).tolist() == [10] * 8
    images = write_digits(tmp_path / "new", range(2), 2)
    for path in (results(plan)[0].path, client.folder.path):
        assert len(api.predict(path, images)) == 4
    more = planned(tmp_path, OPEN_SET, ["open_set"], open_set={"copies": 4})
    assert Counter(job.rule for job in more.pending()) == {
        "compute_upload": 2,
        "train_aggregator": 1,
    }


class Scaled(nn.Module):
    """It holds the model, has a parameter and a buffer, and reads the epoch."""

    def __init__(self, client, noise=0.0):
        super().__init__()
        self.model, self.epoch, self.noise = client.model, client.epoch, noise
        self.scale = nn.Parameter(torch.ones(10))
        self.register_buffer("steps", torch.zeros(()))

    def forward(self, images, labels):
        self.steps += 1
        logits = self.model(images + self.noise * torch.randn_like(images))
        return F.cross_entropy(self.scale * logits, labels) / (1 + self.epoch)


def test_a_loss_with_parameters_trains_as_a_plain_torch_loop_does(tmp_path):
    recipe = {"lr": 0.01, "momentum": 0.5, "schedule": "constant", "epochs": 2, "augment": "none"}
    federation = make_federation(tmp_path, sizes=(8,), model="lenet", **recipe)
    model, scale, saved = deepcopy(federation.starting_model(0)), nn.Parameter(torch.ones(10)), {}
    sgd = torch.optim.SGD([*model.parameters(), scale], 0.01, momentum=0.5)
    for epoch in range(2):
        order = federation.batch_order(0, epoch)
        for images, labels in federation.training_set(0).shuffled([4, 4], "none", order):
            sgd.zero_grad()
            (F.cross_entropy(scale * model(images), labels) / (1 + epoch)).backward()
            sgd.step()
    record = train_alone(
        federation, 0, Resume(), lambda name, state: saved.setdefault(name, deepcopy(state)), Scaled
    )
    assert sorted(name for name in record if name.startswith("final/")) == [
        "final/loss/scale", "final/loss/steps",
    ]  # fmt: skip
    np.testing.assert_allclose(record["final/loss/scale"] - 1, scale.detach() - 1, atol=2e-7)
    assert (scale - 1).abs().max() > 2e-5
    torch.testing.assert_close(saved["final"], dict(model.state_dict()), check_stride=False)


def test_a_loss_with_noise_and_state_resumes_bit_for_bit(tmp_path):
    federation = make_federation(tmp_path, momentum=0.5)

    def run(resume):
        return train_alone(federation, 0, resume, lambda *_: None, lambda c: Scaled(c, noise=0.1))

    np.testing.assert_equal(run_interrupted(run, tmp_path / "state", 2), whole := run(Resume()))
    assert whole["final/loss/steps"] == 9


@pytest.mark.parametrize(
    ("old", "new", "settings", "message"),
    [
        ('gets="models"', 'gets="samples"', {}, "for clients that train alone"),
        ("temperature: float", "pull: float", {}, "`pull` in two of its classes"),
        ("    loss=PulledLoss,\n", "", {}, "has `loss_settings`, but no `loss`"),
        ("def class_means(client)", "def class_means(client, data)", {}, "takes `data`"),
        ("loss=PulledLoss", "loss=nn.CrossEntropyLoss()", {}, "Give a function or a class"),
        ("", "", {"soup_members": 2}, "has a loss of its own"),
        ("self.pull * distance", "self.centres", {}, "A loss must be one number"),
        ("counts.clamp(min=1)", "(0 * counts)", {}, "NaN or infinity in 'means'"),
        ('{"means": means, "counts": counts}', "means", {}, "is a Tensor. Return a dict"),
    ],
)
def test_a_mistake_in_a_hook_is_explained(tmp_path, old, new, settings, message):
    with pytest.raises(UserError, match=message):
        run_plan(planned(tmp_path, EXAMPLE.replace(old, new), ["prototypes"], epochs=1, **settings))


def test_a_model_without_load_says_so(tmp_path):
    text = EXAMPLE.replace("    load=NearestPrototype,\n", "")
    (result,) = results(run_plan(planned(tmp_path, text, ["prototypes"], epochs=1)))
    with pytest.raises(UserError, match="needs a `load`"):
        api.load_model(result.path)


def test_the_schema_knows_a_plug_ins_names(tmp_path):
    planned(tmp_path, EXAMPLE + "\nfrom oneshot_fl.api import *\nregister_model('mine')(lambda: 0)")
    parts = json.loads(schema())["$defs"]
    settings = parts["Settings"]["properties"]
    assert "prototypes" in parts["Study"]["properties"]["methods"]["items"]["enum"]
    assert settings["prototypes.pull"]["anyOf"][0]["default"] == 0.1
    assert "mine" in settings["model"]["anyOf"][0]["enum"]
