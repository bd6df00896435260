import csv
import os
import re
import shutil
import socket
import subprocess
from pathlib import Path

import pytest
import safetensors.torch
import yaml
from checkout import METRICS, job_counts
from page_check import check_page
from pipeline import make_figures, run_in
from reference import stock_resnet

from oneshot_fl.plan.plan import Plan

FIGURES = [f"pretraining_fig{n}" for n in range(1, 7)]
FIGURES += [f"fusefl_fig{name}" for name in ("2", "_spurious", "_bytes")]
FIGURES = [f"figures/{name}.{kind}" for name in FIGURES for kind in ("pdf", "png", "csv")]
TABLES = [f"pretraining_table{n}" for n in range(1, 6)]
TABLES += [f"fusefl_table{name}" for name in ("2", "3", "_ablation", "_costs")]
TABLES = [f"tables/{name}.{kind}" for name in TABLES for kind in ("csv", "md", "tex")]
CIFAR10 = """
run: [mine, full_width]
defaults:
  {dataset: cifar10, weights: random, norm: group, normalize: half, batch_size: 32, lr: 0.03}
studies:
  mine:
    set: {model: resnet10, width: 16, train_size: 10000, clients: 5, epochs: 4, nn.lr: 5e-5}
    methods: [average, size_weighted, weighted_average, nn]
  full_width:    # for its memory
    set: {model: resnet18, train_size: 200, clients: 1, epochs: 1}
    methods: [average]
override: {test_size: 2000, alpha: 0.1, seed: 90}
"""


def read(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_smoke_builds_every_figure_and_table(checkout, tmp_path, monkeypatch):
    """Snakemake runs the rules that no other test gives it. The rest needs no process per job."""
    smoke, results = Path("config/smoke.yaml"), checkout.path / "results/smoke"
    plan = run_in(checkout, smoke, "train_probes")
    assert "download_dataset" not in {job.rule for job in plan.jobs()}
    targets = ["fusefl_fig2", "fusefl_table2", "results/smoke/fusefl_costs/synthesis.png"]
    output = checkout.run(smoke, targets=targets)
    assert job_counts(output).keys() >= {"train_probes", "plot_figure", "tabulate_table"}
    assert "train_client" not in job_counts(output)
    assert (results / "fusefl_costs/synthesis.png").stat().st_size
    monkeypatch.chdir(checkout.path)
    make_figures(Plan(plan.config))
    assert all((results / name).stat().st_size for name in FIGURES + TABLES)
    if "could not be fetched" in output and not os.getenv("CI"):
        pytest.skip("the Hub cannot be reached, so only the runs from random weights were checked")
    for name in FIGURES + TABLES:
        if name.endswith(".csv"):
            column = "accuracy" if "table5" in name else "mean"
            assert any(row[column] for row in read(results / name)), f"{name} has no number"
    assert "not run" in (results / "tables/pretraining_table2.md").read_text()
    claims = read(results / "tables/scorecard.csv")
    assert len(claims) >= 12
    assert any(claim["low"] for claim in claims)

    costs = {row["method"]: row for row in read(results / "baselines/metrics.csv")}
    model_bytes = 4 * sum(p.numel() for p in stock_resnet().parameters())
    assert int(costs["average"]["upload_bytes"]) == 2 * model_bytes
    assert int(costs["fedavg"]["download_bytes"]) == 2 * 2 * model_bytes
    assert [costs[name]["rounds"] for name in ("average", "fedavg", "fens")] == ["1", "2", "21"]

    for name in ("resnet18", "resnet50"):
        saved = next(results.glob(f"store/clients/digits-{name}-tv_in1k-*/*/final.safetensors"))
        stock_resnet(name).load_state_dict(safetensors.torch.load_file(saved))

    assert "digits" in check_page(results / "report.html").lower()
    if shutil.which("pdflatex"):
        body = "".join(rf"\input{{{results / name}}}" for name in TABLES if name.endswith(".tex"))
        preamble = r"\documentclass{article}\usepackage{booktabs,graphicx,longtable}"
        (tmp_path / "all.tex").write_text(rf"{preamble}\begin{{document}}{body}\end{{document}}")
        subprocess.run(["pdflatex", "-halt-on-error", "all.tex"], cwd=tmp_path, check=True)
    shutil.rmtree(results)  # gigabytes of weights, which pytest would keep


def test_without_the_hub_the_random_arm_runs_and_the_other_is_marked(checkout, tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        checkout.env["HF_ENDPOINT"] = f"http://127.0.0.1:{closed.getsockname()[1]}"
        checkout.env["HF_HOME"] = str(tmp_path / "empty")
        small = "override={dataset: digits, clients: 2, epochs: 1, train_size: 100, test_size: 50, "
        small += "alpha: 1, seed: 90, nn.epochs: 2}"
        output = checkout.run(
            Path("config/quick.yaml"), "--config", small, "if_hub_unreachable=skip"
        )
    assert "could not be fetched from the Hugging Face Hub" in output
    assert {row["weights"] for row in checkout.metrics("results/quick/quick/metrics.csv")} == {
        "random"
    }
    assert f"Report: {checkout.path}/results/quick/report.html" in output
    page = (checkout.path / "results/quick/report.html").read_text()
    assert "missing" in page
    assert "could not be fetched" in page


@pytest.mark.skipif(not os.getenv("ONESHOT_FL_CIFAR10"), reason="ONESHOT_FL_CIFAR10 is not set")
def test_a_federation_on_real_cifar10(checkout):
    """On as much data, `nn` reaches 38.5% with plain ResNet-18s and 26% with untrained clients."""
    checkout.may_fork = False  # or a job's memory would include that of the tests
    config = yaml.safe_load(CIFAR10)
    config["datasets"] = {"cifar10": {"path": os.environ["ONESHOT_FL_CIFAR10"]}}
    checkout.run(config, targets=[METRICS, "results/full_width/metrics.csv"])
    accuracy = {row["method"]: float(row["accuracy"]) for row in checkout.metrics()}
    assert accuracy["nn"] >= 33
    assert accuracy["nn"] > accuracy["weighted_average"] > accuracy["average"]
    logs = checkout.path.glob("results/logs/train_client/*/*.log")
    peaks = [int(re.findall(r"Peak memory: (\d+) MB", log.read_text())[0]) for log in logs]
    assert len(peaks) == 5 + 1 and max(peaks) < 1500
