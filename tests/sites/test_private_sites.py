"""What leaves a site: the choice, small classes, private files, and the server's record."""

import hashlib
import json
import re
import shlex
import shutil

import numpy as np
import pytest
from digit_files import write_digits
from site_world import NAMES, command, contribute, uploads

from oneshot_fl import api
from oneshot_fl.errors import UserError
from oneshot_fl.methods.heads.privacy import noise_deviation
from oneshot_fl.sites.class_list import agreed_classes
from oneshot_fl.sites.files import Contribution
from oneshot_fl.store.results import Result


def test_private_files_of_different_images_differ_in_their_noisy_arrays_alone(
    world, small, tmp_path
):
    files = [tmp_path / f"{n}.st" for n in range(3)]
    for site, file in zip(("a", "a", "Zoë's c"), files, strict=True):
        flags = ["--backbone", small["backbone"], "--classes", small["classes"], "--epsilon", 1]
        printed = command("contribute", world / site, "--out", file, *flags)
    for words in ("ε = 1 and δ = 1e-05", "The unit is one image", "again spends more"):
        assert words in printed
    first, again, other = map(Result, files)
    assert first.info | {"checksum": 0} == again.info | {"checksum": 0}
    assert {key for key in first.info if first.info[key] != other.info[key]} == {
        "checksum",
        "origin",
    }
    assert len({file.stat().st_size for file in files}) == 1
    assert first.names == ["counts", "sums", "triangle"]
    assert all((first[name] != again[name]).all() for name in first.names)
    noise = (first["sums"] - again["sums"]) / 2**0.5
    assert first.info["privacy"]["deviation"] == noise_deviation(1, 1e-5)
    assert 0.5 < noise.std() / noise_deviation(1, 1e-5) < 1.6


def test_private_and_plain_files_combine(small, tmp_path):
    def made(name, digit, **privacy):
        data = write_digits(tmp_path / name, [digit], 150, names=NAMES)
        options = {"backbone": small["backbone"], "classes": NAMES[:2], "random_features": 16}
        return api.contribute(data, tmp_path / f"{name}.st", **options, **privacy).path

    plain, private = made("plain", 0, exact=True), made("private", 1, epsilon=1000)
    model = api.combine([plain, private], tmp_path / "m.st")
    assert "no guarantee: plain.st" in model.notes[0]
    labels = api.predict(model.path, write_digits(tmp_path / "new", [0, 1], 25, 150, NAMES))
    assert (labels["label"] == labels["true_label"]).mean() > 0.7
    assert "epsilon=1000, delta=1e-05" in command("inspect", model.record)

    (tmp_path / "copy.st").write_bytes(private.read_bytes())
    with pytest.raises(UserError, match="is a duplicate"):
        api.combine([private, tmp_path / "copy.st"], tmp_path / "m.st")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"epsilon": 1}, "give `--classes FILE`"),
        ({"delta": 1e-6}, "alone adds no noise"),
        ({"epsilon": 0, "classes": NAMES}, "epsilon is 0"),
        ({"epsilon": float("nan"), "classes": NAMES}, "epsilon is nan"),
        ({"epsilon": 1, "delta": 0, "classes": NAMES}, "delta is 0"),
        ({"epsilon": 1, "classes": NAMES, "kind": "model"}, "Only statistics"),
        ({"epsilon": 1, "classes": NAMES, "min_class_size": 2}, "break the guarantee"),
        ({"epsilon": 1, "classes": NAMES[1:]}, "not in `--classes`: '007'"),
        ({"epsilon": 1, "classes": ["a, b, c"]}, "one on each line"),
        ({"epsilon": 1, "classes": "absent.txt"}, "absent.txt is not"),
        ({"epsilon": 1, "exact": True}, "Give one of them"),
        ({"min_class_size": 9, "exact": True}, "No class has 9 images"),
    ],
)
def test_what_would_not_be_private_is_refused_before_any_work(world, tmp_path, options, message):
    with pytest.raises(UserError, match=message):
        api.contribute(world / "a", tmp_path / "a.st", backbone="no/such", **options)
    assert not list(tmp_path.iterdir())


def test_no_image_sets_the_scale_of_the_others(small, tmp_path):
    pixels = np.linspace(0, 1.01, 128).reshape(2, 8, 8)
    np.savez(data := tmp_path / "a.npz", images=pixels, labels=NAMES[:2])
    with pytest.raises(UserError, match="Give `--pixel-range 0,1`"):
        api.contribute(data, tmp_path / "a.st", epsilon=1, **small)
    assert api.contribute(data, tmp_path / "a.st", epsilon=1, pixel_range=(0, 1), **small)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_list_of_classes_as_people_save_it(tmp_path, encoding):
    text = 'café \r\n\r\n"dog, small",\r\n  007;;\r\ncafé\r\nowl, barn'
    (tmp_path / "classes.csv").write_bytes(text.encode(encoding))
    assert agreed_classes(tmp_path / "classes.csv") == ["007", "café", "dog, small", "owl, barn"]


@pytest.mark.parametrize("header", ["label", "Class name", '"classes",', "\nName"])
def test_a_header_is_no_class_but_the_same_word_further_down_is(tmp_path, header, capsys):
    (tmp_path / "classes.csv").write_text(f"{header}\nlabel\nbottle\n")
    assert agreed_classes(tmp_path / "classes.csv") == ["bottle", "label"]
    assert "starts with the header" in capsys.readouterr().err


def test_a_small_class_is_left_out_without_a_trace(world, tmp_path, capsys):
    data = write_digits(tmp_path / "site", [1, 3], 5, names=NAMES)
    without = contribute(world, data, tmp_path / "without.st")
    write_digits(data, [2], 4, names=NAMES)
    usual = contribute(world, data, tmp_path / "usual.st", min_class_size=None)
    assert "Left out, as they have under 5 images: '=1+1' (4)" in capsys.readouterr().err
    np.testing.assert_equal(usual.arrays, without.arrays)
    assert usual.header.data_digest == without.header.data_digest
    assert "=1+1" not in json.dumps(Result(usual.path).info)
    assert contribute(world, data, tmp_path / "all.st", min_class_size=1).counts.sum() == 14


def test_the_record_follows_a_site_that_leaves_and_comes_back(world, tmp_path):
    model, (a, *others) = tmp_path / "model.st", uploads(world)
    digest = hashlib.sha256(a.read_bytes()).hexdigest()
    command("combine", *others, "--out", model)
    assert digest not in command("inspect", model)
    command("combine", *others, a, "--out", model)
    assert model.read_bytes() == (world / "model.st").read_bytes()
    shown = command("inspect", model)
    assert digest in shown and "37 samples in all" in shown
    assert "a.st" not in shown and "counts" not in json.dumps(Result(model).info)
    record = f"From a.st, with 24 samples:\n  SHA-256: {digest}\n  counts: 007 (8), <script> (8), "
    assert record in command("inspect", f"{model}.sites.json")
    command("combine", *others, "--out", model)


def test_nothing_happens_until_the_owner_chooses_and_both_commands_work(
    small, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    data = write_digits(tmp_path / "my site", range(3), 20, names=NAMES)
    with pytest.raises(UserError, match=r"(?s)these 60 images.*exact=True.*epsilon=8.*3 of your 3"):
        api.contribute(data, "a.st", backbone="no/such")
    printed = command(
        "contribute", data, "--out", "a.st", "--backbone", small["backbone"], fails=True
    )
    assert list(tmp_path.iterdir()) == [data]
    shutil.copy(small["classes"], tmp_path)
    exact, private = (shlex.split(line)[1:] for line in printed.splitlines() if "--out" in line)
    assert "neither encrypted nor noised" in command(*exact)
    assert "differentially private" in command(*private)


def noisy_file(path, like, epsilon, per_class, seed):
    """Ten classes of 512 features, with only the noise that the check for drowning reads."""
    deviation, draw = noise_deviation(epsilon, 1e-5), np.random.default_rng(seed)
    privacy = like.header.privacy.model_copy(update={"epsilon": epsilon, "deviation": deviation})
    own = {"classes": list("0123456789"), "privacy": privacy, "origin": None}
    arrays = {"counts": draw.normal(per_class, 4 * deviation, 10)}
    arrays |= {"sums": draw.normal(0, deviation, (10, 512)), "triangle": np.zeros(512 * 513 // 2)}
    Contribution(path, like.header.model_copy(update=own), arrays).save()
    return path


def test_no_model_is_written_when_noise_drowns_every_class(world, small, tmp_path):
    like = api.contribute(world / "a", tmp_path / "like.st", epsilon=8, **small)

    def combined(epsilon, per_class, seed):
        files = [
            noisy_file(tmp_path / f"{n}.st", like, epsilon, per_class, seed + n) for n in (0, 1)
        ]
        return api.combine(files, tmp_path / "m.st", shrinkage=0.1, temperature=1, force=True)

    for seed in range(0, 20, 2):
        with pytest.raises(UserError, match="drowns every class") as refusal:
            combined(8, 10, seed)
    assert not list(tmp_path.glob("m.st*"))
    images, epsilon = re.search(r"about (\d+) images.*--epsilon (\d+)", str(refusal.value)).groups()
    assert combined(8, int(images) / 2, 0) and combined(int(epsilon), 10, 0)
    with pytest.raises(UserError, match="hides their counts"):
        combined(0.01, 10, 0)
