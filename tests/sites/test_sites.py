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
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from torchvision import transforms
from typer.testing import CliRunner

from oneshot_fl import api
from oneshot_fl.cli import app
from oneshot_fl.errors import UserError
from oneshot_fl.storage.results import Result, save_result, sealed

NAMES = ["007", "<script>", "=1+1", "NA", "café"]
SITES = {"a": ([0, 1, 2], 8), "b": ([2, 3], 5), "Zoë's c": ([4], 3)}
SMALL = {"image_size": 32}


def command(*words, fails=False):
    done = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert bool(done.exit_code) == fails, done.output
    return done.output


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sites")
    write_resnet(folder / "backbone.safetensors")
    write_digits(folder / "new", range(5), 4, start=100, names=NAMES)
    for index, (site, (digits, count)) in enumerate(SITES.items()):
        for target in (site, "together"):
            write_digits(folder / target, digits, count, start=20 * index, names=NAMES)
        contribute(folder, folder / site, folder / f"{site}.st")
    return folder


def contribute(world, data, out, **options):
    return api.contribute(
        data, out, **SMALL | {"backbone": world / "backbone.safetensors"} | options
    )


def uploads(folder):
    return [folder / f"{site}.st" for site in SITES]


def plain_features(model, folder, size):
    """With torchvision alone."""
    steps = [transforms.Resize(size, transforms.InterpolationMode.BICUBIC), transforms.ToTensor()]
    as_input = transforms.Compose(
        [*steps, transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))]
    )
    files, model.fc = sorted(folder.glob("*/*")), torch.nn.Identity()
    with torch.no_grad():
        features = model(torch.stack([as_input(Image.open(f).convert("RGB")) for f in files]))
    return features.double().numpy(), [file.parent.name for file in files]


def test_three_sites_give_scikit_learns_head_on_all_their_images(world, tmp_path):
    model, out = write_resnet(tmp_path / "same.safetensors"), tmp_path / "labels.csv"
    lda = LinearDiscriminantAnalysis("lsqr", 0.05).fit(
        *plain_features(model, world / "together", 32)
    )
    features, true = plain_features(model, world / "new", 32)
    assert "=1+1 (13)" in command("combine", *uploads(world), "--out", tmp_path / "m.st")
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
def test_three_sites_of_real_photos_with_the_default_backbone(tmp_path):
    cifar = Path(os.environ["ONESHOT_FL_CIFAR10"])
    held = {"a": ["airplane", "cat"], "b": ["cat", "frog"], "c": ["truck"]}
    for index, (site, names) in enumerate(
        [*held.items(), ("new", ["airplane", "cat", "frog", "truck"])]
    ):
        for name in names:
            for target in (site, "together")[: 1 + (site != "new")]:
                (tmp_path / target / name).mkdir(parents=True, exist_ok=True)
                for file in sorted((cifar / "train" / name).iterdir())[12 * index :][:12]:
                    shutil.copy(file, tmp_path / target / name)
    for site in (*held, "together"):
        assert (
            api.contribute(tmp_path / site, tmp_path / f"{site}.st").header.recipe.stored_size
            == 128
        )
    api.combine([tmp_path / f"{site}.st" for site in held], tmp_path / "federated.st")
    api.combine([tmp_path / "together.st"], tmp_path / "pooled.st")
    ours, pooled = (
        api.predict(tmp_path / f"{n}.st", tmp_path / "new") for n in ("federated", "pooled")
    )
    assert list(ours["label"]) == list(pooled["label"])
    np.testing.assert_allclose(ours["confidence"], pooled["confidence"], atol=1e-3)
    assert (ours["label"] == ours["true_label"]).mean() > 0.7


@pytest.mark.parametrize("method", ["gaussian_head", "ridge_head"])
def test_rich_features_of_a_transformer_add_up_too(world, tmp_path, method):
    write_transformer(tmp_path / "vit")
    options = {"backbone": tmp_path / "vit", "depths": 2, "flips": True, "random_features": 9}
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
    printed = command("contribute", world / "Zoë's c", "--out", tmp_path / "c.st", *options)
    assert "café (3)" in printed
    assert "under 5 images" in printed
    assert Result(tmp_path / "c.st").names == ["sums", "triangle"]
    assert b"040.png" not in (tmp_path / "c.st").read_bytes()


def test_trained_models_make_an_ensemble(world, tmp_path):
    options = {"kind": "model", "backbone": "random", "model": "resnet10", "image_size": 16}
    for site in SITES:
        api.contribute(world / site, tmp_path / f"{site}.st", epochs=8, lr=0.005, **options)
    assert api.combine(uploads(tmp_path), tmp_path / "m.st").classes == NAMES
    api.combine([tmp_path / "a.st"], tmp_path / "alone.st")
    labels = api.predict(tmp_path / "alone.st", world / "a")
    assert (labels["label"] == labels["true_label"]).mean() > 0.8

    pixels = np.zeros((1, 16, 16, 3), np.uint8)
    alone, together = (api.load_model(tmp_path / f"{n}.st").scores(pixels) for n in ("alone", "m"))
    np.testing.assert_allclose(together[:, :2], alone[:, :2])  # the classes that only it holds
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
    contribute(world, write_digits(other, [8], 2), tmp_path / "size.st", image_size=16)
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


def test_no_command_writes_over_another_kind_of_file(world, tmp_path):
    api.combine(uploads(world), tmp_path / "m.st")
    (tmp_path / "labels.csv").write_text("\npath,label\nmine.png,cat\n")
    for words in (
        ("combine", *uploads(world), "--out", world / "a.st"),
        ("contribute", world / "a", "--out", tmp_path / "m.st"),
        ("predict", tmp_path / "m.st", world / "new", "--out", tmp_path / "labels.csv"),
    ):
        before = words[-1].read_bytes()
        assert "exists, and is something else" in command(*words, fails=True)
        assert words[-1].read_bytes() == before


def test_unreadable_images_are_all_named_before_any_work(world, tmp_path):
    api.combine(uploads(world), tmp_path / "m.st")
    data = shutil.copytree(world / "a", tmp_path / "a")
    for name in ("007/x.jpg", "=1+1/y.PNG"):
        (data / name).write_text("not an image")
    for words in (
        ("contribute", data, "--backbone", "no/such"),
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
