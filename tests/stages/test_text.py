"""Studies on text, with a tiny encoder."""

import csv
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from backbones import write_text_encoder, write_transformer
from pipeline import make_figures, maker, results, run_plan
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from transformers import AutoModel, AutoTokenizer

from oneshot_fl import api
from oneshot_fl.config.load import parse_config
from oneshot_fl.data.texts import Texts
from oneshot_fl.errors import UserError
from oneshot_fl.methods import METHODS
from oneshot_fl.methods.merging.layers import is_matrix
from oneshot_fl.methods.merging.statistics import measure
from oneshot_fl.plan.plan import Plan
from oneshot_fl.sites.workflow_models import dataset_behind
from oneshot_fl.stages.federation import open_federation
from oneshot_fl.store.results import Result
from oneshot_fl.store.resume import Resume

SECRET = "zanzibar"
WORDS = [SECRET, *"abcdefghijkl"]


def rows(count, seed):
    """Each class has four words of its own, and takes a third of its words from anywhere."""
    draw, found = np.random.default_rng(seed), []
    for label in np.arange(count) % 3:
        size = draw.integers(3, 14)
        own = 1 + 4 * label + draw.integers(4, size=size)
        words = np.where(draw.random(size) < 0.33, draw.integers(1, 13, size), own)
        found.append((" ".join([SECRET, *(WORDS[word] for word in words)]), f"class {label}"))
    return found


PARTS = {"train": rows(90, 0), "test": rows(30, 1)}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("text")
    (folder / "data").mkdir()
    for part, own in PARTS.items():
        with (folder / f"data/{part}.csv").open("w", newline="") as file:
            csv.writer(file).writerows([("query", "intent"), *own, ("", "class 0")])
    write_text_encoder(folder / "bert", WORDS)
    return folder


def planned(files, methods, vary=None, results_dir="results", **settings):
    usual = {"dataset": "own", "clients": 2, "alpha": 1, "epochs": 2, "batch_size": 8}
    usual |= {"weights": str(files / "bert"), "holdout": 0.2, "max_tokens": 14}
    usual = {key: value for key, value in usual.items() if key not in (vary or ())}
    study = {"set": usual | settings, "methods": methods, "vary": vary or {}}
    own = {"path": files / "data", "text": "query", "label": "intent"}
    top = {"results_dir": files / results_dir, "datasets": {"own": own}, "device": "cpu"}
    return Plan(parse_config(top | {"run": ["mine"], "studies": {"mine": study}}))


@torch.no_grad()
def features_by_transformers(files, part):
    """Text by text, so with no padding."""
    tokenizer, model = (kind.from_pretrained(files / "bert") for kind in (AutoTokenizer, AutoModel))
    limit = {"truncation": True, "max_length": 14, "return_tensors": "pt"}
    each = (model(**tokenizer(text, **limit)).last_hidden_state for text, _ in PARTS[part])
    return np.concatenate([states.mean(1).numpy() for states in each])


def test_a_head_equals_scikit_learn_on_the_features_of_transformers(files):
    plan = run_plan(planned(files, ["gaussian_head"]))
    (result,), (row,) = results(plan), plan.studies["mine"].rows
    train, test = (features_by_transformers(files, part) for part in PARTS)
    stored = Result(maker(row.job, "features")[0].result)
    np.testing.assert_allclose(stored["test/whole0"], test, atol=1e-5)
    reference = LinearDiscriminantAnalysis("lsqr", shrinkage=0.05).fit(train, np.arange(90) % 3)
    assert list(result["predictions"][0]) == list(reference.predict(test))

    long = sum(len(text.split()) > 12 for own in PARTS.values() for text, _ in own)
    empty, cut = result.info["data_notes"]
    assert empty.startswith("2 rows have no text")
    assert cut.startswith(f"{long} of its 120 texts have more than 14 tokens")


@pytest.mark.slow
def test_every_method_that_needs_no_images_runs_on_texts_that_are_tokenised_once(files):
    names = [name for name, method in METHODS.items() if "images" not in method.needs]
    short = {"fedavg.rounds": 1, "fedadam.rounds": 1, "fedfisher.steps": 2, "fens.rounds": 2}
    plan = planned(files, names, **short, **{"ridge_head.epsilon": 100, "nn.epochs": 2})
    assert len({maker_of_tokens(row.job) for row in plan.studies["mine"].rows}) == 1
    make_figures(run_plan(plan), "plot_study")
    assert {each.info["test_size"] for each in results(plan)} == {30}
    stored = {"gaussian_head", "ridge_head", "head_first", "central", "ties", "nn", "fedsra"}
    for row, result in zip(plan.studies["mine"].rows, results(plan), strict=True):
        if (name := row.run.method) in stored:
            labels = api.predict(result.path.parent, files / "data/test.csv")["label"]
            assert list(labels) == [f"class {each}" for each in result["predictions"][0]], name
    written = [path for path in plan.root.rglob("*.*") if "store" not in path.parts]
    assert "report.html" in {path.name for path in written}
    assert not [path for path in written if SECRET.encode() in path.read_bytes()]


def test_head_first_averages_the_products_of_lora_and_uploads_only_its_factors(files):
    """A mean of factors would keep the rank of one client's update."""
    settings = {"finetune": "lora", "lora_rank": 1, "lr": 0.05}
    plan = run_plan(planned(files, ["head_first", "gaussian_head"], **settings))
    own, head = results(plan)
    name = "encoder.layer.0.attention.output.dense.weight"
    start = AutoModel.from_pretrained(files / "bert").state_dict()[name].numpy()
    change = Result(own.path.with_name("final.safetensors"))[f"encoder.model.{name}"] - start
    assert np.linalg.matrix_rank(change, tol=1e-5) == 2
    labels = api.predict(own.path.parent, files / "data/test.csv")["label"]
    assert list(labels) == [f"class {each}" for each in own["predictions"][0]]
    factors = 2 * 2 * 4 * (16 + 16) * 4  # clients, layers, maps, values and bytes
    assert own.info["upload_bytes"] == head.info["upload_bytes"] + factors


@pytest.mark.parametrize("backward_passes", [0, 3])
def test_the_statistics_of_a_merge_are_those_of_each_text_alone(files, backward_passes):
    plan = run_plan(planned(files, ["average"]), skipped_rules=["train_client"])
    federation = open_federation(next(job for job in plan.jobs() if job.rule == "train_client"))
    model, texts = federation.starting_model(None).eval(), federation.training_set(0)
    texts = texts.part(slice(6))

    def measured(samples):
        client = SimpleNamespace(model=model, samples=samples, seed_torch=lambda _: None)
        return measure(client, Resume(), is_matrix, backward_passes)

    alone = [measured(texts.part(slice(row, row + 1))) for row in range(len(texts))]
    for key, value in measured(texts).items():
        expected = torch.stack([each[key] for each in alone]).mean(0)
        assert (value - expected).norm() <= 1e-3 * expected.norm() + 1e-12, key


def test_a_model_reads_new_texts_up_to_its_own_limit(files):
    """Neither limit cuts a text, so both datasets have the same tokens."""
    plan = run_plan(planned(files, ["central"], {"max_tokens": [20, 30]}, epochs=1))
    for limit, result in zip((20, 30), results(plan), strict=True):
        assert dataset_behind(result.path).info["max_tokens"] == limit


def maker_of_tokens(job):
    return job if job.rule == "prepare_dataset" else maker_of_tokens(job.after[0])


def test_each_tokenizer_and_limit_has_its_own_tokens_and_the_same_split(files):
    write_text_encoder(files / "reversed", WORDS[::-1])
    weights = [str(files / name) for name in ("bert", "reversed")]
    plan = planned(files, ["gaussian_head"], {"weights": weights, "max_tokens": [5, 14]})
    jobs = [row.job for row in run_plan(plan).studies["mine"].rows]
    assert len({job.input("dataset")["train_images"].tobytes() for job in jobs}) == 4
    assert len({job.input("split")["owners"].tobytes() for job in jobs}) == 1


@pytest.mark.parametrize(
    ("method", "settings", "message"),
    [
        ("dense", {}, "`dense` needs images, but own holds text"),
        ("average", {"model": "resnet18"}, "takes no text"),
        ("average", {"corruption": "blur"}, "needs images, but own holds text"),
        ("gaussian_head", {"gaussian_head.flips": True}, "needs images, but own holds text"),
        ("head_first", {"finetune": "classifier"}, "all but the classifier"),
    ],
)
def test_what_needs_images_is_refused_when_planning(files, method, settings, message):
    with pytest.raises(UserError, match=message):
        planned(files, [method], **settings).pending()


def test_a_model_of_the_other_kind_is_refused_before_any_training(files):
    write_transformer(files / "vit")
    with pytest.raises(UserError, match="model of images, but own holds text"):
        run_plan(planned(files, ["average"], results_dir="a", weights=str(files / "vit")))
    with pytest.raises(UserError, match="model of text, but the dataset holds images"):
        run_plan(planned(files, ["gaussian_head"], results_dir="a", dataset="digits"))
    assert not (files / "a/store/clients").exists()


def test_an_epoch_has_each_text_once_with_little_padding_and_resumes():
    lengths = np.random.default_rng(0).geometric(0.1, 1003).clip(max=60)
    tokens = np.where(np.arange(60) < lengths[:, None], np.arange(1003)[:, None], -1)
    texts = Texts(tokens, np.arange(1003), "none", torch.device("cpu"))

    def epoch(skip=0):
        return list(texts.shuffled([8] * 125 + [3], "none", np.random.default_rng(1), skip))

    batches = epoch()
    assert sorted(torch.cat([labels for _, labels in batches]).tolist()) == list(range(1003))
    for inputs, labels in batches:
        assert (inputs == labels[:, None]).sum(1).tolist() == lengths[labels].tolist()
    assert sum(inputs.numel() for inputs, _ in batches) < 1.25 * lengths.sum()
    assert [labels.tolist() for _, labels in epoch(50)] == [y.tolist() for _, y in batches[50:]]
