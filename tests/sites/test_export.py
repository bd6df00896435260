"""The ONNX file gives what `predict` gives, where there is no torch."""

import json
import re
import subprocess
import sys
from importlib.metadata import files

import numpy as np
import onnxruntime
from backbones import write_transformer
from checkout import ROOT
from digit_files import write_digits
from PIL import Image
from pipeline import results, run_all
from site_world import NAMES, SITES, command, uploads

from oneshot_fl import api


def assert_same(model, out):
    loaded, session = api.export(model, out), onnxruntime.InferenceSession(out)
    side = loaded.image_size
    pixels = np.random.default_rng(0).integers(0, 256, (7, side, side, 3), np.uint8)
    expected = api.load_model(model).probabilities(pixels)
    for count in (1, 7):
        labels, probabilities = session.run(None, {"images": pixels[:count]})
        np.testing.assert_allclose(probabilities, expected[:count], atol=2e-3)
        assert list(labels) == [loaded.classes[best] for best in expected[:count].argmax(1)]
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == loaded.classes


def test_the_manuals_script_gives_predicts_labels_with_onnxruntime_and_pillow_alone(
    world, tmp_path
):
    assert "(N, 32, 32, 3)" in command(
        "export", world / "model.st", "--out", tmp_path / "model.onnx"
    )
    assert str(ROOT).encode() not in (tmp_path / "model.onnx").read_bytes()
    (packages := tmp_path / "packages").mkdir()
    for file in (file for name in ("numpy", "onnxruntime", "pillow") for file in files(name)):
        if len(file.parts) > 1 and not (link := packages / file.parts[0]).exists():
            link.symlink_to(file.locate().parents[len(file.parts) - 2])
    photos = write_digits(tmp_path / "new_photos", range(5), 4, start=100, names=NAMES)
    odd, exif = Image.open(photos / "NA/100.png").resize((50, 30)), Image.Exif()
    exif[0x0112] = 6  # taken sideways
    odd.save(photos / "NA/turned.jpg", exif=exif)
    Image.merge("LA", [odd, odd]).save(photos / "NA/clear.png")

    page = (ROOT / "docs/sites.md").read_text(encoding="utf-8")
    _, script, _ = re.findall(r"^```python\n(.*?)^```", page, re.MULTILINE | re.DOTALL)
    start = "import importlib.util; assert not importlib.util.find_spec('torch')\n"
    options = {"cwd": tmp_path, "env": {"PYTHONPATH": packages, "PYTHONUTF8": "1"}, "text": True}
    printed = subprocess.check_output([sys.executable, "-S", "-c", start + script], **options)
    _, labels, confidences = zip(*map(str.split, printed.splitlines()), strict=True)
    expected = api.predict(world / "model.st", photos).sort_values("path")
    assert list(labels) == list(expected["label"])
    np.testing.assert_allclose(np.float64(confidences), expected["confidence"], atol=2e-3)


def test_a_private_head_with_rich_features_of_a_transformer(world, tmp_path):
    write_transformer(tmp_path / "vit")
    rich = {"depths": 2, "quadrants": True, "flips": True, "random_features": 9}
    options = rich | {"backbone": tmp_path / "vit", "epsilon": 1000, "classes": NAMES}
    file = api.contribute(world / "together", tmp_path / "a.st", **options).path
    api.combine([file], tmp_path / "m.st", method="ridge_head", temperature=0.01)
    assert_same(tmp_path / "m.st", tmp_path / "m.onnx")


def test_an_ensemble_of_sites(world, tmp_path):
    options = {"kind": "model", "backbone": "random", "model": "resnet8", "image_size": 16}
    for site in list(SITES)[:2]:
        api.contribute(world / site, tmp_path / f"{site}.st", epochs=1, exact=True, **options)
    model = api.combine(uploads(tmp_path)[:2], tmp_path / "m.st", temperature=2)
    assert_same(model.path, tmp_path / "m.onnx")


def test_the_workflows_models_and_a_head_that_enlarges_its_images(tmp_path):
    head = {"model": "resnet10", "width": 4, "image_size": 40}
    study = {"methods": ["ridge_head", "nn", "weighted_average"]}
    study["special_cases"] = [{"where": {"method": "ridge_head"}, "set": head}]
    study["set"] = {"model": "lenet", "image_size": 16}
    for result in results(run_all(tmp_path, study, model=None, width=None, image_size=None)):
        assert_same(result.path, tmp_path / "m.onnx")  # which replaces the last one


def test_fedovs_votes(tmp_path):
    study = {"methods": ["fedov"], "set": {"model": "lenet", "image_size": 16}}
    unset = {"model": None, "width": None, "image_size": None}
    (result,) = results(run_all(tmp_path, study, **unset, fedov={"attack_steps": 1}))
    assert_same(result.path, tmp_path / "m.onnx")
