"""The workflow inside another one, and under an executor that is not Slurm's."""

from pathlib import Path

import yaml
from checkout import METRICS, ROOT, Checkout, job_counts, tiny
from pipeline import run_in

CONFIG = tiny({"studies": {"mine": {"methods": ["average"]}}}, clients=1, model="cnn")
HOST = """
module fl:
    snakefile: "workflow/Snakefile"
    config: config["fl"]

use rule * from fl as fl_*

rule first_lines:
    input: "results/mine/metrics.csv"
    output: "lines.txt"
    params: lines=config["lines"]
    shell: "head -n {params.lines} {input} > {output}"

onsuccess:
    print("the host's own handler")
"""
# Like qsub, it gives a job none of the environment.
SUBMIT = """#!/bin/sh
env -i PATH="$PATH" HOME="$HOME" sh "$1" >> submitted.txt 2>&1 &
echo $!
"""


def test_another_workflow_imports_it_and_keeps_its_own_triggers(checkout):
    (checkout.path / "host.smk").write_text(HOST)
    flags, targets = ("--snakefile", "host.smk", "--workflow-profile", "none"), ["lines.txt"]
    output = checkout.run({"fl": CONFIG, "lines": 2}, *flags, targets=targets)
    assert job_counts(output)["fl_train_client"] == 1
    assert "the host's own handler" in output
    assert len((checkout.path / "lines.txt").read_text().splitlines()) == 2

    changed = {"fl": tiny(CONFIG, {"save_every_seconds": 7}), "lines": 1}
    assert checkout.jobs(changed, *flags, targets=targets) == {"first_lines": 1}
    forced = checkout.jobs(changed, *flags, "--forcerun", "fl_train_aggregator", targets=targets)
    assert forced == {"fl_train_aggregator": 1, "fl_collect_metrics": 1, "first_lines": 1}


def test_the_generic_cluster_executor_gives_the_local_numbers(checkout, tmp_path_factory):
    run_in(checkout, CONFIG, "train_client")
    (checkout.path / "submit").write_text(SUBMIT)
    (checkout.path / "submit").chmod(0o755)
    flags = ["--executor", "cluster-generic", "--cluster-generic-submit-cmd", "./submit"]
    flags += ["--jobs", "2", "--seconds-between-status-checks", "1"]
    checkout.run(CONFIG, *flags, targets=[METRICS])
    assert "train_client" in (checkout.path / "submitted.txt").read_text()
    run_in(local := Checkout(tmp_path_factory.mktemp("local")), CONFIG)
    assert checkout.numbers() == local.numbers()


def test_it_has_what_the_workflow_catalog_asks_for(checkout):
    usage = yaml.safe_load((ROOT / ".snakemake-workflow-catalog.yml").read_text())["usage"]
    _, file = usage["mandatory-flags"]["flags"].split()
    assert file in (ROOT / "config/README.md").read_text()
    assert checkout.jobs(Path(file), "--snakefile", "workflow/Snakefile")["report"] == 1
