"""A run on data, weights and a method of one's own: its page, and its figures drawn elsewhere."""

import os
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import torch
from checkout import ROOT, tiny
from markdown_it import MarkdownIt
from matplotlib import get_data_path
from matplotlib.font_manager import fontManager
from page_check import check_page
from PIL import Image
from pipeline import REPORT_RULES, make_figures, run_plan
from reference import our_model
from report.synthetic import make_study

from oneshot_fl.cli.reporting import redraw_report, write_partial_report
from oneshot_fl.config import keys, plugins, registry
from oneshot_fl.config.load import parse_config
from oneshot_fl.errors import UserError
from oneshot_fl.methods import METHODS
from oneshot_fl.plan.plan import Plan
from oneshot_fl.plan.report_jobs import plan_report_jobs
from oneshot_fl.report.study import CollectedStudy
from oneshot_fl.report.summary import plot_study

PLUGIN = """
import torch

from oneshot_fl.api import Outcome, register_method


@register_method("first", label="<s>First", look=("wine", "*"), competes=False)
def first(ensemble):
    scores = torch.from_numpy(ensemble.test_logits[0])
    return Outcome.of(scores.argmax(-1).numpy(), ensemble.test_labels, 0)
"""
CLASSES, CLIENTS, LABEL = ["<i>cat", "<i>dog", "=1+1"], ["<u>north", "a_b&c"], "<b>Mean $x$"
STUDY = "<B> & co"
FIGURES = {"width": "3.25in", "font": "STIXGeneral", "font_size": 8, "labels": {"average": LABEL}}
FIGURES["colours"] = {"average": "#ff00aa"}


def write_inputs(folder):
    """Three test images copy training images."""
    lines = ["path,label,client,split"]
    for index in range(48):
        seed = index - 36 if 36 <= index < 39 else index
        pixels = np.random.default_rng(seed).integers(5, 251, (16, 16, 3), np.uint8)
        Image.fromarray(pixels).save(folder / f"{index}.png")
        split = "train" if index < 36 else "test"
        lines.append(f"{index}.png,{CLASSES[index % 3]},{CLIENTS[index % 4 > 0]},{split}")
    (folder / "labels.csv").write_text("\n".join(lines))
    state = our_model(model="resnet10", width=4).state_dict()
    wrapped = {f"module.encoder_q.{name}": value for name, value in state.items()}
    wrapped["module.queue"] = torch.zeros(4, 4)
    torch.save({"state_dict": wrapped, "epoch": 3}, folder / "start.pth")
    (folder / "mine.py").write_text(PLUGIN)


@pytest.fixture(scope="module")
def plan(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    write_inputs(folder)
    top = {"results_dir": folder / "results", "plugins": [str(folder / "mine.py")]}
    top |= {"datasets": {"pets": {"path": folder / "labels.csv"}}, "figures": FIGURES}
    top |= {"run": [STUDY, "affinity"]}
    top["studies"] = {STUDY: {"methods": ["average", "first"]}}
    top["studies"]["affinity"] = {"vary": {"affinity": [0]}, "methods": ["average"]}
    data = {"dataset": "pets", "partition": "natural", "train_size": None, "test_size": None}
    config = tiny(top, **data, image_size=16, width=4, weights=str(folder / "start.pth"))
    tables = METHODS, keys.DEFAULTS, keys.METHOD_GROUPS, plugins._loaded, registry.PLUGINS
    with ExitStack() as restored:  # so that the plug-in is gone afterwards
        for table in tables:
            restored.enter_context(patch.dict(table))
        planned = run_plan(Plan(parse_config(config)))
        make_figures(planned)
    return planned


def small_files(results, to):
    for path in (*results.glob("*/*.json"), results / "report.json"):
        (to / path.relative_to(results)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, to / path.relative_to(results))
    for name in ("metrics", "curves", "splits", "confusion", "tuning"):
        for path in results.glob(f"*/{name}.csv"):
            shutil.copy(path, to / path.relative_to(results))
    return to


def shown_files(results):
    files = (path.relative_to(results) for path in results.rglob("*") if path.is_file())
    return {file: (results / file).read_bytes() for file in files if file.parts[0] != "store"}


def test_the_small_files_alone_give_the_same_files_without_torch(plan, tmp_path):
    home = small_files(plan.root, tmp_path / "home")
    (tmp_path / "torch.py").write_text("raise RuntimeError('torch was imported')")
    command = [sys.executable, "-m", "oneshot_fl.cli", "report", "--results", "."]
    environment = os.environ | {"PYTHONPATH": f"{tmp_path}{os.pathsep}{ROOT / 'src'}"}
    done = subprocess.run(command, cwd=home, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    there, here = shown_files(plan.root), shown_files(home)
    assert {Path("tables/pretraining_table2.tex"), Path(STUDY, "accuracy.pdf")} < here.keys()
    assert [
        file for file in there if there[file] != here.get(file) and file.name != "groups.csv"
    ] == []


def test_a_figure_has_the_width_font_label_and_colour_of_the_config(plan, pdf_text):
    for name in ("accuracy", "confusion", "partition"):
        pdf = (plan.root / STUDY / f"{name}.pdf").read_bytes()
        assert float(re.search(rb"/MediaBox \[ 0 0 (\S+)", pdf)[1]) == pytest.approx(3.25 * 72)
        assert b"STIXGeneral" in pdf
    assert LABEL in pdf_text(plan.root / STUDY / "accuracy.pdf")
    pixels = np.asarray(Image.open(plan.root / STUDY / "accuracy.png").convert("RGB"))
    assert (pixels == (0xFF, 0x00, 0xAA)).all(axis=-1).any()


def test_the_page_describes_the_dataset_and_the_weights_and_keeps_names_as_text(plan):
    page = plan.root / "report.html"
    text = " ".join(check_page(page).split())
    for words in (
        "pets: 3 of its training images are left out, as they are copies of test images",
        "Training images 33 Test images 12 Clients 2",
        "Pixel range 5 to 250",
        "<i>cat 11 4",
        "0 8 3",
        "1 25 3",
        LABEL,
    ):
        assert " ".join(words.split()) in text
    assert re.search(r"Matched 38 tensors under \S*encoder_q.*Dropped 1: \S*queue", text)
    assert text.count("Pixel range") == 1
    assert not re.search("<[Bius]>|<b>Mean", page.read_text())


def test_names_stay_text_in_the_tables(plan, compile_tables, pdf_text):
    folder = plan.root / STUDY
    text = pdf_text(compile_tables([folder / "summary.tex", folder / "classes.tex"]))
    assert [name for name in (STUDY, LABEL, *CLASSES) if name not in text] == []
    for name in ("summary.md", "classes.md"):
        tokens = MarkdownIt().enable("table").parse((folder / name).read_text())
        assert {part.type for token in tokens for part in token.children or []} == {"text"}


def test_an_edited_table_is_replaced_only_by_force(plan, tmp_path):
    home = Path(shutil.copytree(plan.root, tmp_path / "home", ignore=lambda *_: ["store", STUDY]))
    (table := home / "affinity/summary.tex").write_text("edited for the paper")
    before = shown_files(home)
    with pytest.raises(UserError, match=r"report's: affinity/summary\.tex\. .*--force"):
        redraw_report(home, [], ["figures.font_size=9"])
    assert shown_files(home) == before
    redraw_report(home, [], ["figures.font_size=9"], force=True)
    assert "tabular" in table.read_text()
    redraw_report(home, [], [])  # what it drew itself, it replaces
    assert (home / "affinity/accuracy.png").read_bytes() == before[Path("affinity/accuracy.png")]


def test_a_read_only_folder_asks_for_another_and_no_stranger_is_replaced_there(
    tmp_path, monkeypatch
):
    results, out = make_study(tmp_path / "results", "s", {}).parent, tmp_path / "out"
    before, access = shown_files(results), os.access
    # Permissions do not bind root, who may be running this.
    monkeypatch.setattr(
        os, "access", lambda path, mode, **more: path != results and access(path, mode, **more)
    )
    with pytest.raises(UserError, match=r"read-only.*--out"):
        redraw_report(results, [], [])
    out.mkdir()
    (out / "report.html").write_text("another page")
    with pytest.raises(UserError, match=r"report\.html.*--force"):
        redraw_report(results, [], [], out)
    (out / "report.html").unlink()
    assert "What was found" in redraw_report(results, [], [], out).read_text()
    assert shown_files(results) == before


def test_a_partial_report_keeps_a_users_files_and_drops_its_own_stale_ones(tmp_path):
    def report(name):
        top = {"results_dir": tmp_path, "run": [name], "studies": {name: {"methods": ["average"]}}}
        return write_partial_report(Plan(parse_config(tiny(top)))).parent

    (notes := report("first") / "first/notes.txt").write_text("mine")
    assert (report("second") / "second/summary.md").exists()
    assert list(notes.parent.iterdir()) == [notes]


def test_a_deleted_dataset_is_not_described(tmp_path):
    plan = run_plan(Plan(parse_config(tiny({"results_dir": tmp_path}, width=4, image_size=16))))
    shutil.rmtree(tmp_path / "store/datasets")
    make_figures(plan, *REPORT_RULES.keys() - {"collect_metrics", "report"})
    assert "deleted from the store" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("figures", "remade"),
    [
        ({"width": 3.25, "colours": {"nn": "teal"}}, {"plot_study", "plot_partition", "report"}),
        ({"labels": {"nn": "Ours"}}, {"plot_study", "plot_partition", "tabulate_study", "report"}),
        (
            {"samples": True},
            set(REPORT_RULES) - {"plot_synthesis", "plot_figure", "tabulate_table"},
        ),
    ],
)
def test_a_new_look_redraws_and_does_nothing_else(tmp_path, figures, remade):
    def digests(top):
        plan = Plan(parse_config(tiny({"results_dir": tmp_path}, top)))
        shown = {(job.rule, job.drawing.recipe) for job in plan_report_jobs(plan, tmp_path)}
        return shown | {(job.rule, job.name) for job in plan.jobs()}

    assert {rule for rule, _ in digests({"figures": figures}) - digests({})} == remade


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("figures.font=Tims Roman", "knows no such font"),
        ("figures.font=stixgenral", "Did you mean `STIXGeneral`"),
        ("figures.font=absent.ttf", "no font file"),
        ("figures.colours.nn=tael", "Did you mean `teal`"),
        ("figures.palette=[red, none]", "give a colour"),
        ("figures.colour_map=rainbows", "colour map such as"),
        ("figures.labels.avrage=Mean", "Did you mean `average`"),
        ("figures.widht=3", "Did you mean `width`"),
        ("figures.width=240", "less than or equal to 40"),
        ("width=3", "under `figures`"),
    ],
)
def test_a_mistake_in_the_look_is_refused_before_anything_is_drawn(plan, tmp_path, entry, message):
    before = shown_files(small_files(plan.root, tmp_path))
    with pytest.raises(UserError, match=message):
        redraw_report(tmp_path, [], [entry])
    assert shown_files(tmp_path) == before


def test_the_workflow_refuses_them_while_planning(tmp_path):
    with pytest.raises(UserError, match="no such font"):
        parse_config(tiny({"figures": {"font": "Tims Roman"}}))
    plan = Plan(parse_config(tiny({"results_dir": tmp_path, "figures": {"colours": {"mn": "r"}}})))
    with pytest.raises(UserError, match="names `mn`"):
        plan_report_jobs(plan, tmp_path)


def test_a_colour_that_yaml_takes_for_a_comment_is_refused(plan, tmp_path):
    (tmp_path / "look.yaml").write_text("figures:\n  colours:\n    average: #0072b2\n")
    with pytest.raises(UserError, match="quote"):
        redraw_report(small_files(plan.root, tmp_path), [tmp_path / "look.yaml"], [])


def test_a_font_file_wins_over_an_installed_font_of_its_family(plan, tmp_path, monkeypatch):
    font = shutil.copy(f"{get_data_path()}/fonts/ttf/DejaVuSerif-Bold.ttf", tmp_path / "own.ttf")
    monkeypatch.setattr(fontManager, "ttflist", [*fontManager.ttflist])
    plot_study(small_files(plan.root, tmp_path) / "affinity", {"font": str(font)})
    assert b"DejaVuSerif-Bold" in (tmp_path / "affinity/accuracy.pdf").read_bytes()


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (lambda home: os.truncate(home / "affinity/confusion.csv", 40), "confusion.csv is cut off"),
        (lambda home: (home / "affinity/metrics.csv").write_text(""), "metrics.csv is cut off"),
        (lambda home: (home / "affinity/study.json").unlink(), "study.json is missing"),
        (lambda home: (home / "affinity").rename(home / "copy"), "holds the study affinity"),
        (lambda home: os.truncate(home / "report.json", 9), "report.json is cut off"),
        (shutil.rmtree, "There is no STUDY/study.json"),
    ],
)
def test_an_unsound_copy_is_named(plan, tmp_path, harm, message):
    harm(small_files(plan.root, tmp_path / "home"))
    with pytest.raises(UserError, match=message):
        redraw_report(tmp_path / "home", [], [])


def test_a_plug_ins_traits_travel_with_the_study(plan):
    traits = CollectedStudy.load(plan.root / STUDY).methods["first"]
    assert (traits.label, traits.look, traits.competes) == ("<s>First", ["wine", "*"], False)
