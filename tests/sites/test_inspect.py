import numpy as np
import pytest
from digit_files import write_digits
from PIL import Image
from pipeline import run_all
from typer.testing import CliRunner

from oneshot_fl.cli import app
from oneshot_fl.sites.files import Contribution

SMALL = "--exact", "--backbone", "random", "--model", "resnet10", "--image-size", 16


def said(*words, fails=False):
    result = CliRunner().invoke(app, [*map(str, words)], catch_exceptions=False)
    assert bool(result.exit_code) == fails, result.output
    return " ".join(result.output.split())


@pytest.fixture(scope="module")
def flawed(tmp_path_factory):
    """Two sites, and four test images that copy training images."""
    root = tmp_path_factory.mktemp("flawed") / "data"
    for start, site in ((0, "north"), (12, "west")):
        write_digits(root / "train" / site, range(2), 12, start, names=["cat", "dog"])
    write_digits(root / "test/north", range(2), 5, 22, names=["cat", "dog"])
    return root


NOTE = "4 of its training images are left out, as they are copies"


def test_a_dataset_its_job_and_its_result_give_the_same_notes(flawed, tmp_path, capsys):
    assert "set `--levels '[client, class]'`" in said("inspect", flawed, fails=True)
    sheet = "--sheet", tmp_path / "sheet.png"
    files = said("inspect", flawed, "--levels", "[client, class]", *sheet)
    top = {"datasets": {"own": {"path": flawed, "levels": ["client", "class"]}}}
    settings = {"dataset": "own", "partition": "natural", "train_size": None, "test_size": None}
    jobs = run_all(tmp_path, {"methods": ["average"]}, top=top, **settings).jobs()
    log, stored = capsys.readouterr().err, said("inspect", jobs[0].folder.path, *sheet)
    assert all(NOTE in text for text in (files, log, stored))
    for text in (files, stored):
        assert "cat 22 5 dog 22 5 2 clients: client train classes north 24 2 west 20 2" in text
    assert Image.open(sheet[1]).height > 128
    last = said("inspect", jobs[-1].result)
    assert all(words in last for words in ("Test accuracy:", "method=average", NOTE))


def test_a_large_dataset_is_sampled_and_says_so(flawed, tmp_path, monkeypatch):
    monkeypatch.setattr("oneshot_fl.data.preview._MOST_DECODED", 6)
    text = said("inspect", flawed, "--levels", "client,class", "--sheet", tmp_path / "a.png")
    assert all(words in text for words in ("in a sample of", "of its 54 images", NOTE))


def test_the_sheet_replaces_no_other_image(flawed):
    image = flawed / "test/north/cat/022.png"
    assert "--force" in said("inspect", flawed, "--sheet", image, fails=True)


def test_sites_read_twelve_bits_and_label_files_by_flags(tmp_path):
    clean, rows = write_digits(tmp_path / "clean", range(2), 5), ["id;dx"]
    (deep := tmp_path / "deep").mkdir()
    for file in sorted(clean.glob("*/*")):
        rows.append(f"{file.parent.name}_{file.stem};{file.parent.name}")
        pixels = np.asarray(Image.open(file)) * np.uint16(16)
        Image.fromarray(pixels).save(deep / f"{file.parent.name}_{file.name}")
    (deep / "labels.csv").write_text("\n".join(rows))
    a, b, model = (tmp_path / f"{name}.safetensors" for name in ("a", "b", "model"))
    said("contribute", clean, "--out", a, *SMALL)
    flags = "contribute", deep, "--out", b, *SMALL, "--columns", "path=id,label=dx"
    assert "--pixel-range '[0, 4095]'" in said(*flags, fails=True)
    said(*flags, "--pixel-range", "0,4095")
    np.testing.assert_array_equal(*(Contribution.load(f).arrays["sums"] for f in (a, b)))

    assert "one site's statistics" in (text := said("inspect", b))
    assert "0 (5), 1 (5)" in text
    said("combine", b, "--out", model)
    assert "the gaussian_head. Backbone: random, at 16 px." in (text := said("inspect", model))
    assert "Classes: 0, 1." in text
    flags = "predict", model, deep, "--out", tmp_path / "labels.csv"
    assert "10 images" in said(*flags)
    b.write_bytes(b.read_bytes()[:-9] + b"123456789")
    assert "is damaged" in said("inspect", b, fails=True)


def test_weights_go_to_their_own_reader(tmp_path):
    import torch
    from torchvision.models.resnet import BasicBlock, ResNet

    torch.save({"state_dict": ResNet(BasicBlock, [1] * 4).state_dict()}, tmp_path / "a.pth.tar")
    assert "resnet10" in said("inspect", tmp_path / "a.pth.tar")
    assert "is for a dataset" in said(
        "inspect", tmp_path / "a.pth.tar", "--levels", "class", fails=True
    )
