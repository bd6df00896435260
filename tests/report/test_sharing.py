"""Searches every file that the manual says to share for what its input holds."""

import base64
import io
import json
import re
import shutil
import subprocess
import zlib
from contextlib import ExitStack
from unittest.mock import patch

import numpy as np
import pytest
import torch
from checkout import tiny
from PIL import Image
from pipeline import make_figures, run_plan
from reference import our_model

from oneshot_fl.api import load_study
from oneshot_fl.cli.archive import write_archive
from oneshot_fl.cli.reporting import redraw_report
from oneshot_fl.config import plugins, registry
from oneshot_fl.config.load import parse_config
from oneshot_fl.data.summary import summarize
from oneshot_fl.plan.ownership import record_studies
from oneshot_fl.plan.plan import Plan
from oneshot_fl.report.sharing import local_paths, shareable
from oneshot_fl.report.study_file import read_study_file, write_study_file
from oneshot_fl.store.results import Result

SITES, FOLDER = ["Charite", "Mayo Clinic"], "ward seven"
WORDS = [*SITES, FOLDER, "seven", "scan_", "labels.csv", ".pth"]
COLOUR = (250, 10, 200)  # of every image, but for some noise; no figure has it
PLUGIN = """import own_helper

from oneshot_fl.api import iid, register_partition


@register_partition("even")
def even(labels, clients, seed):
    return iid(labels, clients, seed)[: own_helper.HALF]
"""


def write_inputs(folder):
    (folder / "images").mkdir(parents=True)
    lines, draw = ["path,label,client,split"], np.random.default_rng(0)
    for index in range(48):
        name = f"images/scan_{index}.png"
        pixels = COLOUR + draw.integers(-4, 5, (16, 16, 3))
        Image.fromarray(pixels.astype(np.uint8)).save(folder / name)
        lines.append(
            f"{name},{'ab'[index % 2]},{SITES[index % 3 > 0]},{'train' if index < 36 else 'test'}"
        )
    (folder / "labels.csv").write_text("\n".join(lines))
    state = our_model(model="resnet10", width=4).state_dict()
    torch.save(
        {"state_dict": {f"module.{k}": v for k, v in state.items()}}, folder.parent / "start.pth"
    )


def planned(home, samples, **more):
    top = {"results_dir": home / "results", "datasets": {"own": {"path": home / "data/labels.csv"}}}
    top["figures"] = {"samples": samples, "labels": {str(home / "start.pth"): "Our start"}}
    vary = {"weights": ["random", str(home / "start.pth")]}
    top["studies"] = {"mine": {"vary": vary, "methods": ["average"]}}
    data = {"dataset": "own", "partition": "natural", "train_size": None, "test_size": None}
    return Plan(parse_config(tiny(top | more, **data, image_size=16, width=4)))


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("sharing") / FOLDER
    write_inputs(home / "data")
    make_figures(run_plan(planned(home, False)))
    return home


def layers(content):
    """The bytes, and all that is encoded in them."""
    yield content
    for text in re.findall(rb"[A-Za-z0-9+/]{40,}={0,2}", content):
        if len(text) % 4 == 0:
            yield base64.b64decode(text)
    for stream in re.findall(rb"stream\n(x\x9c.*?)endstream", content, re.DOTALL):
        yield zlib.decompressobj().decompress(stream)


def leaks(folder, words=WORDS, only="*"):
    """By file, the words that it holds, and `pixels` if it holds an image."""
    found = set()
    for file in folder.rglob(only):
        name = file.relative_to(folder).as_posix()
        if not file.is_file() or name.startswith("store/"):
            continue
        contents = list(layers(file.read_bytes()))
        if file.suffix == ".pdf" and shutil.which("pdftotext"):
            contents.append(subprocess.check_output(["pdftotext", file, "-"]))
        for content in contents:
            found |= {(name, word) for word in words if word.encode() in content}
            if content.startswith((b"\x89PNG", b"\xff\xd8")):
                pixels = np.asarray(Image.open(io.BytesIO(content)).convert("RGB"), np.int16)
                if (abs(pixels - COLOUR) < 16).all(axis=-1).sum() > 100:
                    found.add((name, "pixels"))
    return found


def test_only_the_groups_file_names_a_site_and_nothing_holds_an_image_or_a_path(home):
    results = home / "results"
    assert leaks(results, [*WORDS, home.parent.name]) == {
        ("mine/groups.csv", site) for site in SITES
    }
    assert set(load_study(results / "mine").groups["group"]) == set(SITES)
    assert set(load_study(results / "mine").metrics["weights"]) == {"random", "file:start"}
    page = (results / "report.html").read_text()
    assert "Our start" in page


def test_an_archive_has_the_config_and_the_source_but_no_image_name_or_path(home, tmp_path):
    (home / "own_helper.py").write_text(f"DATA = {str(home / 'data')!r}\nHALF = 1 /2/1\n")
    (home / "plug.py").write_text(PLUGIN)
    top = {"results_dir": tmp_path / "results", "plugins": [str(home / "plug.py")]}
    shutil.copytree(home / "results/store", tmp_path / "results/store")
    with ExitStack() as restored:
        for table in (registry.PLUGINS, registry.PARTITIONS, plugins._loaded):
            restored.enter_context(patch.dict(table))
        plan = planned(home, True, **top)
        record_studies(plan)
        make_figures(plan, "plot_study", "plot_partition", "tabulate_study")
    assert ("mine/inputs.json", "pixels") in leaks(plan.root)
    write_archive(plan.root, tmp_path / "supplement.zip")
    shutil.unpack_archive(tmp_path / "supplement.zip", out := tmp_path / "unpacked")
    assert leaks(out, [*WORDS, home.parent.name, tmp_path.name]) == set()
    assert (out / "plugins/plug.py").read_text() == PLUGIN
    assert (out / "plugins/own_helper.py").read_text() == "DATA = '…'\nHALF = 1 /2/1\n"
    assert "- plugins/plug.py" in (out / "config.yaml").read_text()
    assert "Our start" in (out / "mine/summary.md").read_text()
    (dataset,) = json.loads((out / "provenance.json").read_text())["datasets"]
    assert dataset["files"] == plan.jobs()[0].settings.role.dataset_digest


def test_the_search_finds_what_a_release_collected_and_a_redraw_leaves_it_out(home, tmp_path):
    plan, old = planned(home, True), tmp_path / "old"
    shutil.copytree(home / "results/store", old / "store")
    plan = Plan(plan.config.model_copy(update={"results_dir": old}))
    make_figures(plan, "plot_study", "plot_partition", "tabulate_study")
    assert {name for name, what in leaks(old) if what == "pixels"} == {
        "report.html",
        "mine/inputs.json",
    }

    # A release recorded the prepared dataset's whole summary, and each path as it was typed.
    (old / "report.json").unlink()
    record, inputs = (
        read_study_file(old / "mine"),
        json.loads((old / "mine/inputs.json").read_text()),
    )
    dataset = next(job for job in plan.jobs() if job.rule == "prepare_dataset")
    inputs["datasets"][0] |= summarize(Result(dataset.result))
    inputs["datasets"][0]["notes"] = [
        "Its labels are read from labels.csv.",
        "These are not read: scan_9.png.",
    ]
    inputs["weights"][0]["source"] = str(home / "start.pth")
    (old / "mine/inputs.json").write_text(json.dumps(inputs))
    for name in ("metrics.csv", "curves.csv"):
        file = old / "mine" / name
        file.write_text(file.read_text().replace("file:start", str(home / "start.pth")))
    del record["grid"]  # which no release wrote
    record = json.loads(json.dumps(record).replace("file:start", str(home / "start.pth")))
    write_study_file(old / "mine", record, record["files"])
    assert {what for _, what in leaks(old)} == {*WORDS, "pixels"}

    assert leaks(redraw_report(old, [], [], tmp_path / "shared").parent) == set()
    redraw_report(old, [], [])
    holders = {"inputs.json", "study.json", "metrics.csv", "curves.csv", "groups.csv"}
    assert {name for name, _ in leaks(old)} == {f"mine/{name}" for name in holders}


@pytest.mark.parametrize(
    ("note", "shown"),
    [
        ("These are not read: Smith J, old scans.", "These are not read: …."),
        (
            "They are not read: a.csv, b.csv. See `label_files`.",
            "They are not read: …. See `label_files`.",
        ),
        ("Its folders, such as p1, p2, are merged.", "Its folders, such as …, are merged."),
        ("If 'Müller' is misspelt, set `encoding`.", "If … is misspelt, set `encoding`."),
        ("/home/a b/x.npz is cut off. Copy it.", "… is cut off. Copy it."),
        ("Charite has no x/y.png or z.jpeg.", "… has no … or …."),
        ("The column 'age' has 1.5% gaps. Lower `nn.lr`.", None),
    ],
)
def test_a_note_keeps_its_words_and_loses_its_names(note, shown):
    inputs = {"datasets": [{"clients": SITES, "notes": [note]}], "weights": []}
    (run,), cleaned = shareable([{"missing": note}], inputs, {}, samples=False)
    assert cleaned["datasets"][0]["notes"] == [run["missing"]] == [shown or note]


def test_two_files_of_one_name_stay_apart_and_public_names_stay():
    values = ["/a/best.pth", "b/best.pth", "~/c.pt#teacher", "timm/resnet18.tv_in1k", "imagenet"]
    labels = local_paths({"columns": {"weights": value}, "settings": {}} for value in values)
    assert labels.keys() == set(values[:3]) and len(set(labels.values())) == 3
    assert labels["~/c.pt#teacher"] == "file:c#teacher"
