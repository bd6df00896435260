"""Every way in reads `--configfile` and `--config` alike."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from checkout import ROOT
from snakemake.cli import parse_args, parse_config
from typer.testing import CliRunner

from oneshot_fl.cli import app, arguments
from oneshot_fl.errors import UserError

BASE = ROOT / "config/config.yaml"
WANTED = {"epochs": 3, "lr": 2, "seed": 10, "clients": 4}


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a").write_text("override: {epochs: 1, lr: 1}")
    Path("b").write_text("override: {epochs: 2, lr: 2}")
    Path("c").write_text("override: {epochs: 3}")


def through_snakemake(words, monkeypatch):
    """What the workflow makes of what Snakemake's own parser hands it."""
    monkeypatch.setattr(sys, "argv", ["snakemake", *words])
    _, read = parse_args(words)
    files = [Path(file).absolute() for file in read.configfile or ()]
    return arguments.config_of_workflow(BASE, files, parse_config(read.config), read.config)


def through_run(words, monkeypatch):
    words, environment = arguments.snakemake_arguments(words)
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    return through_snakemake(words, monkeypatch)


def through_status(words, monkeypatch):
    seen = []
    monkeypatch.setattr("oneshot_fl.plan.plan.Plan", seen.append)
    monkeypatch.setattr("oneshot_fl.cli.show_plan.show_status", lambda plan: None)
    CliRunner().invoke(app, ["status", *words], catch_exceptions=False)
    return seen[0]


@pytest.mark.parametrize("read", [through_snakemake, through_run, through_status])
@pytest.mark.parametrize(
    "line",
    [
        "--configfile a b c --config override={seed:_010} override={clients:_4}",
        "--configfile a b --configfile c --config override={seed:_010} -C override={clients:_4}",
        "--config=override={seed:_010} --configfile=a -Coverride={clients:_4} --configfiles b c",
    ],
)
def test_files_and_entries_merge_in_their_order(monkeypatch, read, line):
    words = [word.replace("_", " ") for word in line.split()]
    assert read(words, monkeypatch).override == WANTED


@pytest.mark.parametrize("read", [through_run, through_status])
def test_shipped_names_dots_and_the_folders_own_file(monkeypatch, read):
    config = read(["--configfile", "demo", "--config", "override.nn.hidden=3"], monkeypatch)
    assert (config.run, config.override["nn"]) == (["demo"], {"hidden": 3})
    Path("config.yaml").write_text("run: baselines")
    assert read([], monkeypatch).run == ["baselines"]


def test_run_leaves_snakemakes_other_flags_as_they_were():
    words, _ = arguments.snakemake_arguments(["--forcerun", "rule", "--configfile=a", "target"])
    _, read = parse_args(words)
    assert (list(read.forcerun), list(read.targets)) == (["rule"], ["target"])
    words, _ = arguments.snakemake_arguments(["-s", "c", "--configfile", "a", "--configfile", "b"])
    assert [Path(file).name for file in parse_args(words)[1].configfile] == ["a", "b"]


def test_run_refuses_an_endless_file_before_snakemake_reads_it():
    Path("a").write_text("override: &a {nn: *a}")
    with pytest.raises(UserError, match="inside its own anchor"):
        arguments.snakemake_arguments(["--configfile", "a"])


@pytest.mark.slow
def test_a_dry_run_takes_files_that_snakemake_cannot_read():
    study = {"set": {"dataset": "digits", "clients": 2}, "methods": ["average"]}
    Path("a").write_text(json.dumps({"run": "s", "studies": {"s": study}}), "utf-16")
    Path("b").write_text("# nothing yet")
    flags = ["--configfile", "a", "--configfile", "b", "--config", "override.clients=3", "-nc1"]
    command = [sys.executable, "-m", "oneshot_fl.cli", "run", *flags]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert ["train_client", "3"] in map(str.split, (done.stdout + done.stderr).splitlines())
