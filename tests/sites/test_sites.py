"""contribute, combine and predict, through the command and through Python."""

import csv
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from backbones import write_resnet, write_transformer
from digit_files import write_digits
from PIL import Image
from safetensors.torch import load_file
from scipy.special import softmax
from site_world import NAMES, SITES, command, contribute, uploads
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from torchvision import transforms
from torchvision.models import resnet18

from oneshot_fl import api
from oneshot_fl.config.heads import DEFAULT_BACKBONE
from oneshot_fl.errors import UserError
from oneshot_fl.models.hub import download_file
from oneshot_fl.store.results import Result, save_result, sealed


def plain_features(model, folder, size):
    """With torchvision alone."""
    steps = [transforms.Resize(size, transforms.InterpolationMode.BICUBIC), transforms.ToTensor()]
    as_input = transforms.Compose(
        [*steps, transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))]
    )
    files, model.fc = sorted(folder.glob("*/*")), torch.nn.Identity()
    with torch.no_grad():
        images = torch.stack([as_input(Image.open(f).convert("RGB")) for f in files])
        features = torch.cat([model(batch) for batch in images.split(16)])
    return features.double().numpy(), [file.parent.name for file in files]


def test_three_sites_give_scikit_learns_head_on_all_their_images(world, tmp_path):
    model, out = write_resnet(tmp_path / "same.safetensors"), tmp_path / "labels.csv"
    lda = LinearDiscriminantAnalysis("lsqr", 0.05).fit(
        *plain_features(model, world / "together", 32)
    )
    features, true = plain_features(model, world / "new", 32)
    given = ["--shrinkage", 0.05, "--temperature", 1]
    assert "=1+1 (13)" in command("combine", *uploads(world), "--out", tmp_path / "m.st", *given)
    printed = command("predict", tmp_path / "m.st", world / "new", "--out", out)
    assert f"Accuracy: {lda.score(features, true):.2%} on 20 images" in printed
    with out.open(newline="", encoding="utf-8") as file:
        header, *rows = csv.reader(file)
    paths, labels, confidences = zip(*rows, strict=True)
    assert header == ["path", "label", "confidence"]
    assert [Path(path).parent.name for path in paths] == true
    assert list(labels) == [name.replace("=", "'=") for name in lda.predict(features)]
    np.testing.assert_allclose(
        np.float64(confidences), lda.predict_proba(features).max(1), atol=1e-3
    )
    scale = np.abs(lda.coef_).max()
    np.testing.assert_allclose(Result(tmp_path / "m.st")["weight"], lda.coef_, atol=1e-3 * scale)


@pytest.mark.skipif(not os.getenv("ONESHOT_FL_CIFAR10"), reason="ONESHOT_FL_CIFAR10 is not set")
def test_three_small_sites_of_real_photos_are_honest_and_no_less_accurate(tmp_path):
    cifar, draw = Path(os.environ["ONESHOT_FL_CIFAR10"]), np.random.default_rng(0)
    held = {
        "a": {"cat": 40, "dog": 10, "bird": 6},
        "b": {"dog": 30, "deer": 20, "bird": 14},
        "c": {"horse": 30, "cat": 10},
    }
    for name in ("bird", "cat", "deer", "dog", "horse"):
        counts = {site: own[name] for site, own in held.items() if name in own}
        wanted = {f"{turn}/{site}": count for turn in range(4) for site, count in counts.items()}
        files = iter(draw.permutation(sorted((cifar / "train" / name).iterdir())))
        for site, count in (wanted | {"new": 3 * sum(counts.values())}).items():
            (tmp_path / site / name).mkdir(parents=True)
            for _ in range(count):
                shutil.copy(next(files), tmp_path / site / name)
    network = resnet18()
    network.load_state_dict(load_file(download_file(DEFAULT_BACKBONE, "model.safetensors")))
    features, true = plain_features(network.eval(), tmp_path / "new", 128)

    def accuracy_and_gap(files, **given):
        model = api.combine(files, tmp_path / "m.st", **given)
        head = Result(model.path)
        chances = softmax((features @ head["weight"].T + head["bias"]) / model.temperature, axis=1)
        accuracy = np.mean(np.array(model.classes)[chances.argmax(1)] == true)
        return accuracy, abs(chances.max(1).mean() - accuracy)

    # From 160 images, one federation's estimate is itself uncertain by about 3 points.
    chosen, fixed = [], []
    for sites in (tmp_path / str(turn) for turn in range(4)):
        files = [
            api.contribute(sites / site, sites / f"{site}.st", exact=True).path for site in held
        ]
        chosen.append(accuracy_and_gap(files))
        fixed.append(accuracy_and_gap(files, shrinkage=0.05, temperature=1))
    (accuracy, gap), (fixed_accuracy, fixed_gap) = np.mean([chosen, fixed], axis=1)
    assert gap < 0.05 < fixed_gap
    assert accuracy >= fixed_accuracy


def test_an_ensembles_confidence_is_near_its_accuracy(tmp_path):
    options = {"kind": "model", "backbone": "random", "model": "resnet10", "image_size": 16}
    files = []
    for start, digits in ((0, [0, 1, 2, 3]), (20, [0, 1, 2, 3])):
        data = write_digits(tmp_path / str(start), digits, 20, start)
        files.append(
            api.contribute(data, f"{data}.st", exact=True, epochs=4, lr=3e-4, **options).path
        )
    new, gaps = write_digits(tmp_path / "new", range(4), 30, 40), []
    for temperature in (None, 1):
        labels = api.predict(
            api.combine(files, tmp_path / "m.st", temperature=temperature).path, new
        )
        gaps.append(np.mean(labels["confidence"] - (labels["label"] == labels["true_label"])))
    assert abs(gaps[0]) < 0.1 < abs(gaps[1]), gaps


@pytest.mark.parametrize("method", ["gaussian_head", "ridge_head"])
def test_rich_features_of_a_transformer_add_up_too(world, tmp_path, method):
    write_transformer(tmp_path / "vit")
    options = {"backbone": tmp_path / "vit", "depths": 2, "flips": True, "random_features": 9}
    options |= {"exact": True, "min_class_size": 1}
    for site in (*SITES, "together"):
        api.contribute(world / site, tmp_path / f"{site}.st", **options)
    labels = []
    for files in (uploads(tmp_path), [tmp_path / "together.st"]):
        api.combine(files, tmp_path / "m.st", method=method)
        labels.append(api.predict(tmp_path / "m.st", world / "new"))
    assert list(labels[0]["label"]) == list(labels[1]["label"])
    np.testing.assert_allclose(labels[0]["confidence"], labels[1]["confidence"], atol=1e-3)
    assert labels[0]["confidence"].between(0.2, 1).all()


def test_the_order_of_the_files_changes_no_byte(world, tmp_path):
    for name, files in (("one", uploads(world)), ("other", uploads(world)[::-1])):
        api.combine(files, tmp_path / name)
    assert (tmp_path / "one").read_bytes() == (tmp_path / "other").read_bytes()


def test_a_site_is_told_what_it_reveals(world, tmp_path):
    options = ["--backbone", world / "backbone.safetensors", "--image-size", 32]
    options += ["--exact", "--min-class-size", 1]
    printed = command("contribute", world / "Zoë's c", "--out", tmp_path / "c.st", *options)
    assert "café (3)" in printed
    assert "under 5 images" in printed
    assert Result(tmp_path / "c.st").names == ["sums", "triangle"]
    assert b"040.png" not in (tmp_path / "c.st").read_bytes()


def test_trained_models_make_an_ensemble(world, tmp_path):
    options = {"kind": "model", "backbone": "random", "model": "resnet10", "image_size": 16}
    options |= {"exact": True, "min_class_size": 1}
    for site in SITES:
        api.contribute(world / site, tmp_path / f"{site}.st", epochs=8, lr=0.005, **options)
    assert api.combine(uploads(tmp_path), tmp_path / "m.st").classes == NAMES
    assert not {"weights", "outputs/0"} & set(Result(tmp_path / "m.st").names)  # shares of counts
    api.combine([tmp_path / "a.st"], tmp_path / "alone.st")
    labels = api.predict(tmp_path / "alone.st", world / "a")
    assert (labels["label"] == labels["true_label"]).mean() > 0.8

    pixels = np.zeros((1, 16, 16, 3), np.uint8)
    alone, together = (api.load_model(tmp_path / f"{n}.st").scores(pixels) for n in ("alone", "m"))
    np.testing.assert_allclose(
        together[:, :2], alone[:, :2], 1e-5
    )  # the classes that only it holds
    assert together[0, 2] != alone[0, 2]
    with pytest.raises(UserError, match=r"a\.st has a different kind"):
        api.combine([tmp_path / "a.st", *uploads(world)[1:]], tmp_path / "m.st")


def resaved(source, target, change):
    stored = Result(source)
    info = {k: v for k, v in stored.info.items() if k not in ("checksum", "format_version")}
    arrays = {name: values.copy() for name, values in stored.under("").items()}
    change(arrays)
    save_result(target, arrays, sealed(arrays, info))


def test_every_bad_file_is_named_at_once_and_nothing_is_written(world, tmp_path):
    content, other = (world / "a.st").read_bytes(), write_digits(tmp_path / "other", [7], 2)
    (tmp_path / "copy.st").write_bytes(content)
    (tmp_path / "cut.st").write_bytes(content[:-9])
    (tmp_path / "bit.st").write_bytes(content[:-8] + bytes([content[-8] ^ 1]) + content[-7:])
    (tmp_path / "name.st").write_bytes(content.replace(b"007", b"008", 1))
    resaved(world / "b.st", tmp_path / "nan.st", lambda arrays: arrays["sums"].fill(np.nan))
    resaved(world / "b.st", tmp_path / "shape.st", lambda arrays: arrays.pop("triangle"))
    write_resnet(tmp_path / "second.safetensors", seed=1)
    contribute(world, other, tmp_path / "net.st", backbone=tmp_path / "second.safetensors")
    contribute(world, write_digits(tmp_path / "more", [8], 2), tmp_path / "size.st", image_size=16)
    contribute(
        world, shutil.copytree(world / "b", tmp_path / "b"), tmp_path / "again.st", flips=True
    )
    torch.save({}, tmp_path / "pickle.st")
    expected = {
        "net": "has a different backbone",
        "size": r"has a different image size \(16\)",
        "copy": "is a duplicate: .*a.st",
        "again": "is a duplicate: .*b.st",
        "cut": "is damaged",
        "bit": "is damaged",
        "name": "is damaged",
        "shape": "is damaged",
        "pickle": "is damaged",
        "nan": "has NaN or infinite numbers",
        "absent": "is not a file",
    }
    first, *files = (tmp_path / f"{name}.st" for name in expected)
    with pytest.raises(UserError) as error:
        api.combine([first, *uploads(world), *files], tmp_path / "m.st")
    for name, message in expected.items():
        error.match(rf"/{name}\.st {message}")
    assert len(str(error.value).splitlines()) == len(expected)
    assert not (tmp_path / "m.st").exists()


def test_unreadable_images_are_all_named_before_any_work(world, tmp_path):
    api.combine(uploads(world), tmp_path / "m.st")
    data = shutil.copytree(world / "a", tmp_path / "a")
    for name in ("007/x.jpg", "=1+1/y.PNG"):
        (data / name).write_text("not an image")
    for words in (
        ("contribute", data, "--exact", "--backbone", "no/such"),
        ("predict", tmp_path / "m.st", data),
    ):
        printed = command(*words, "--out", tmp_path / "out", fails=True)
        assert "007/x.jpg" in printed
        assert "=1+1/y.PNG" in printed
    assert not (tmp_path / "out").exists()


def test_predict_takes_files_and_says_which_images_it_could_not_score(world, tmp_path):
    api.combine(uploads(world), tmp_path / "m.st")
    other, one = write_digits(tmp_path / "other", [7], 2), world / "new/NA/100.png"
    printed = command("predict", tmp_path / "m.st", one, other, one, "--out", tmp_path / "l.csv")
    assert "l.csv: 3 images" in printed
    assert "on 1 images" in printed
    assert f"leaves out 2 images whose folder is not one of the model's classes: {other}" in printed


def test_a_head_takes_a_copy_of_its_backbone_and_no_other(world, tmp_path):
    api.combine(uploads(world), tmp_path / "m.st")
    for seed in (0, 1):
        write_resnet(tmp_path / f"{seed}.safetensors", seed)
    assert api.load_model(tmp_path / "m.st", backbone=f"{tmp_path}/0.safetensors").classes == NAMES
    with pytest.raises(UserError, match="does not have the weights"):
        api.load_model(tmp_path / "m.st", backbone=f"{tmp_path}/1.safetensors")
    with pytest.raises(UserError, match="Run `oneshot-fl combine`"):
        api.load_model(world / "a.st")
    with pytest.raises(UserError, match="needs 2 to 25,000 classes"):
        api.combine(uploads(world)[2:], tmp_path / "m.st")
