"""The tutorial's files and commands as they are written, on little data."""

import os
import re
import shutil
import subprocess

import pytest
from checkout import BIN, ROOT, job_counts

from oneshot_fl.report.csvfile import read_csv

SMALL = (
    "override={clients: 2, epochs: 1, train_size: 60, test_size: 40, alpha: [0.1, 1], seed: [90],"
    " experts.power: [0, 1], fedavg.rounds: 2}"
)
METHODS = ["average", "fedavg_oneshot", "fedavg", "experts"]


def blocks(languages):
    text = (ROOT / "docs/tutorial.md").read_text(encoding="utf-8")
    return re.findall(rf"^```(?:{languages})\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def test_one_method_one_config_and_one_command_give_a_papers_table_and_figures(tmp_path):
    def call(command):
        env = os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
        done = subprocess.run(command, shell=True, cwd=tmp_path, env=env, capture_output=True)
        assert done.returncode == 0, (done.stdout + done.stderr).decode()[-6000:]

    for text in blocks("python|yaml|latex"):
        (tmp_path / text.split()[1]).write_text(text, encoding="utf-8")
    first, second = (f"{command.strip()} --config '{SMALL}'" for command in blocks("sh"))
    call(first)

    results = tmp_path / "results"
    runs = read_csv(results / "digits/metrics.csv", ["accuracy"])
    shown = runs[runs["experts.power"] != "0"].set_index(["method", "alpha"])["accuracy"]
    for name in ("tables/main", "figures/skew"):
        cells = read_csv(results / f"{name}.csv", ["mean"]).set_index(["method", "alpha"])
        assert cells["mean"].to_dict() == shown.to_dict()
    assert len(read_csv(results / "figures/ablation.csv")) == 4
    assert read_csv(results / "figures/cost.csv")["method"].tolist() == METHODS
    for name in ("skew", "ablation", "cost"):
        pdf = (results / f"figures/{name}.pdf").read_bytes()
        width = float(re.search(rb"/MediaBox \[ 0 0 (\S+)", pdf)[1])
        assert width == pytest.approx(229.5 * 72 / 72.27)
    assert "Experts (ours)" in (results / "tables/main.tex").read_text(encoding="utf-8")

    call(second)
    last_run = (results / "logs/snakemake.log").read_text().split("Building DAG")[-1]
    assert job_counts(last_run) == {"plot_figure": 1, "report": 1}

    if not shutil.which("pdflatex"):
        pytest.skip("pdflatex is not installed")
    call("pdflatex -interaction=nonstopmode paper")
    assert "Overfull" not in (tmp_path / "paper.log").read_text(errors="replace")
