"""Nothing is counted twice, scored after it was trained on, or overwritten."""

import os
import shutil
import signal

import numpy as np
import pytest
from digit_files import digit_pixels, write_digits
from PIL import Image
from site_world import NAMES, command

from oneshot_fl import api
from oneshot_fl.errors import UserError
from oneshot_fl.sites.receipts import receipts

PRIVATE = {"epsilon": 1000, "exact": False}


@pytest.fixture
def at(tmp_path, monkeypatch):
    """Moves to another machine, which has a state folder of its own."""
    monkeypatch.chdir(tmp_path)

    def move(machine):
        monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state" / machine))

    move("site")
    write_digits(tmp_path / "north", range(2), 10, names=NAMES)
    write_digits(tmp_path / "south", range(2), 10, 20, NAMES)
    return move


@pytest.fixture
def send(small):
    return lambda data, out, **more: api.contribute(data, out, **{"exact": True} | small | more)


def test_evaluate_leaves_out_what_was_contributed(at, send, tmp_path, capsys):
    files = [send("north", "n.st", **PRIVATE).path, send("south", "s.st").path]
    model = api.combine(files, "m.st").path
    with pytest.raises(UserError, match="All 20 samples are left out"):
        api.evaluate(model, "north")
    for file in tmp_path.glob("north/*/*"):  # under other names
        file.rename(file.with_name(f"x{file.name}"))
    for folder in ("north", "new"):
        write_digits(tmp_path / folder, range(2), 3, 50, NAMES)
    table = api.evaluate(model, "north", "e")
    assert "20 of the 26 samples are left out" in capsys.readouterr().err
    assert "20 of the 26 samples" in (tmp_path / "e.html").read_text()
    np.testing.assert_allclose(table["value"], api.evaluate(model, "new")["value"], 1e-4)


@pytest.mark.parametrize("first", [{}, PRIVATE], ids=["exact", "private"])
@pytest.mark.parametrize("second", [{}, PRIVATE], ids=["exact", "private"])
def test_a_second_file_of_a_site_is_refused_at_the_server(at, send, tmp_path, first, second):
    send("north", "old.st", **first)
    send("south", "south.st", **second)
    write_digits(tmp_path / "north", [0], 1, 40, NAMES)
    new = send("north", "new.st", **second)
    assert not any(image.hex().encode() in (content := new.path.read_bytes()) or image in content
                   for receipt in receipts() for image in receipt.members.digests)  # fmt: skip
    at("server")
    with pytest.raises(UserError, match=r"new\.st and old\.st .* twice"):
        api.combine(["old.st", "south.st", "new.st"], "m.st")
    api.combine(["south.st", "new.st"], "m.st")


def test_a_moved_folder_is_noticed_and_new_images_at_an_old_path_are_not(at, send, tmp_path):
    send("north", "old.st")
    write_digits(shutil.move(tmp_path / "north", tmp_path / "moved"), [0], 1, 40, NAMES)
    send("moved", "private.st", **PRIVATE)
    send("moved", "exact.st")
    send(shutil.move("south", "north"), "other.st")
    with pytest.raises(UserError, match="count twice"):
        api.combine(["old.st", "private.st"], "m.st")
    at("server")
    with pytest.raises(UserError, match="count twice"):
        api.combine(["old.st", "exact.st"], "m.st")
    api.combine(["old.st", "other.st"], "m.st")


def test_epsilon_adds_up_over_the_files_that_share_an_image(at, send, capsys):
    for data, epsilon in (("north", 1), ("south", 4), ("north", 2)):
        send(data, f"{epsilon}.st", epsilon=epsilon, exact=False)
    assert "spent up to ε = 3 and δ = 2e-05" in capsys.readouterr().err


def test_no_command_replaces_a_file_that_it_cannot_make_again(at, send, small, tmp_path):
    send("north", "n.st")
    send("south", "s.st")
    api.combine(["n.st", "s.st"], "m.st")
    write_digits(tmp_path / "new", range(2), 2, 50, NAMES)
    site = "--exact", "--backbone", small["backbone"]
    for file, words in (
        ("l.csv", ("predict", "m.st", "new", "--out")),
        ("e.csv", ("evaluate", "m.st", "new", "--out")),
        ("e.html", ("evaluate", "m.st", "new", "--out")),
        ("sheet.png", ("inspect", "new", "--sheet")),
        ("again.st", ("combine", "n.st", "s.st", "--out")),
        ("n.st", ("contribute", "north", *site, "--out")),
    ):
        for _ in range(2):
            command(*words, file)
        (tmp_path / file).write_bytes(edited := (tmp_path / file).read_bytes() + b"corrected")
        assert "--force" in command(*words, file, fails=True)
        assert (tmp_path / file).read_bytes() == edited
        command(*words, file, "--force")
        assert (tmp_path / file).read_bytes() != edited

    send("north", "private.st", **PRIVATE)
    (tmp_path / "north" / NAMES[0] / "000.png").unlink()
    (tmp_path / "s.st").rename(tmp_path / "kept.st")
    for words in (
        ("contribute", "north", "--exact", "--backbone", "no/such", "--out", "kept.st"),
        ("contribute", "north", *site, "--out", "private.st"),
        ("contribute", "north", *site, "--out", "n.st"),  # it has an image that is gone
        ("combine", "n.st", "--out", "kept.st"),
        ("combine", "n.st", "--out", "m.st"),  # one of its files is gone
        ("export", "no model", "--out", "m.st"),
    ):
        before = (tmp_path / words[-1]).read_bytes()
        assert "--force" in command(*words, fails=True)
        assert (tmp_path / words[-1]).read_bytes() == before


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_while_writing_leaves_one_line_and_no_file(
    at, small, tmp_path, monkeypatch, number
):
    monkeypatch.setattr(os, "fsync", lambda _: signal.raise_signal(number))
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job has none
    try:
        flags = "--exact", "--backbone", "random", "--model", "resnet10", "--image-size", 16
        printed = command("contribute", "north", "--out", "n.st", *flags, fails=True)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert printed.startswith("Stopped by") and len(printed.splitlines()) == 1
    assert {file.suffix for file in tmp_path.rglob("*") if file.is_file()} == {".png"}


def test_names_that_were_typed_differently_are_one_class(at, send, tmp_path):
    send("north", "n.st", classes=None)
    send("south", "s.st", classes=None)
    expected = api.predict(api.combine(["n.st", "s.st"], "clean.st").path, "south")
    typed = ["007.", " <SCRIPT>\u200b"]
    write_digits(tmp_path / "typed", range(2), 10, 20, typed)
    assert send("typed", "listed.st").header.classes == NAMES[:2]
    send("typed", "t.st", classes=None)
    model = api.combine(["n.st", "t.st"], "m.st")
    assert model.classes == NAMES[:2]
    assert list(api.predict(model.path, "south")["label"]) == list(expected["label"])
    new = write_digits(tmp_path / "new", range(2), 2, 50, typed)
    assert set(api.predict(model.path, new)["true_label"]) == set(NAMES[:2])
    assert set(api.evaluate(model.path, new)["class"].dropna()) == set(NAMES[:2])

    assert len(api.combine(["n.st", "t.st"], "m4.st", exact_labels=True).classes) == 4
    assert api.predict(model.path, new, exact_labels=True)["true_label"].isna().all()
    for apart in (
        lambda: api.evaluate(model.path, new, exact_labels=True),
        lambda: send("typed", "x.st", exact_labels=True),
    ):
        with pytest.raises(UserError, match=r"knows none|not in `--classes`"):
            apart()


@pytest.mark.parametrize(("top", "kind"), [(4095, np.uint16), (1, np.float32)])
def test_the_model_carries_its_pixel_range_to_deep_images_only(at, send, tmp_path, top, kind):
    for folder, start in (("deep", 0), ("deep new", 50)):
        for digit, index in np.ndindex(2, 5):
            (own := tmp_path / folder / NAMES[digit]).mkdir(parents=True, exist_ok=True)
            pixels = digit_pixels(digit)[start + index] / 255 * top
            Image.fromarray(pixels.astype(kind)).save(own / f"{index}.tif")
    send("deep", "d.st", pixel_range=(0, top))
    send("south", "s.st")
    model = api.load_model(api.combine(["d.st", "s.st"], "m.st").path)
    plain = write_digits(tmp_path / "new", range(2), 5, 50, NAMES)
    expected = api.predict(model, "deep new", pixel_range=(0, top))["confidence"]
    for data in ("deep new", plain):
        np.testing.assert_allclose(api.predict(model, data)["confidence"], expected, atol=0.02)
        table = api.evaluate(model, data).set_index("metric")["value"]
        assert table["mean_confidence"].iloc[0] == pytest.approx(100 * expected.mean(), abs=2)
