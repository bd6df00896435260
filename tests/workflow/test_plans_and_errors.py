import re

import pytest
import yaml
from checkout import METRICS, ROOT, tiny
from commands import would_run


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (tiny(epocs=3), "override.epocs is not a known setting. Did you mean `epochs`?"),
        (tiny(alpha=0), "override.alpha is 0: it must be greater than 0."),
        (tiny(clients=9), "allow at most 8 clients of 10 samples each. Lower `clients`"),
        (
            tiny({"datasets": {"own": {"path": "nowhere"}}}, dataset="own"),
            "nowhere does not exist. Correct the path",
        ),
    ],
    ids=["misspelt key", "alpha", "too many clients", "missing path"],
)
def test_a_bad_config_stops_before_any_job_in_a_few_lines(checkout, config, message):
    output = checkout.run(config, fails=True)
    assert message in output
    assert "Traceback" not in output
    assert len(output.strip().splitlines()) <= 4
    assert not (checkout.path / "results").exists()


def test_a_nan_loss_names_its_cause_and_fix(checkout):
    output = checkout.run(tiny(lr=1e30), targets=[METRICS], fails=True)
    assert re.search(r"train_client jobs? failed. Training diverged: .*nan.* Lower `lr`", output)
    assert "Traceback" not in output
    assert not checkout.stored("clients/*/*/result.safetensors")
    assert re.search(
        r"Training diverged.*\n  log: results/logs/train_client/", checkout.cli("status")
    )


def test_both_papers_are_planned_but_not_even_one_study_starts_on_a_cpu(checkout):
    jobs = would_run(checkout, "device: cpu")
    assert (jobs["plot_figure"], jobs["tabulate_table"]) == (6 + 3, 5 + 4)
    assert f"{sum(jobs.values()):,} jobs" in (ROOT / "docs/config.md").read_text()
    checkout.env["CUDA_VISIBLE_DEVICES"] = ""
    output = checkout.run({"run": ["affinity"]}, fails=True)
    assert re.search(r"no GPU, and the plan has [\d,]+ jobs.*config/demo.yaml", output, re.DOTALL)
    assert not (checkout.path / "results").exists()


def test_the_reports_studies_share_their_clients(checkout):
    report = {"run": yaml.safe_load((ROOT / "config/pretraining.yaml").read_text())["run"]}
    jobs = would_run(checkout, report)
    # 36 federations by size, 6 of ResNet-8, 27 regularized and 9 with affinity. The rest share.
    assert jobs["train_client"] == 20 * (36 + 6 + 27 + 9)
    assert f"{sum(jobs.values()):,} jobs" in (ROOT / "docs/pretraining.md").read_text()
    assert checkout.jobs(report, targets=["pretraining_table2"])["train_client"] == 20 * 4 * 3


def test_the_longest_training_starts_first(checkout):
    study = {"methods": ["average"], "vary": {"epochs": [1, 3, 2]}}
    config = tiny({"studies": {"mine": study}}, clients=1, epochs=None)
    output = checkout.run(config, "--cores", "1", "--until", "train_client")
    logs = re.findall(r"log: (results/logs/train_client/.*)", output)
    epochs = [re.search(r"epoch 1/(\d)", (checkout.path / log).read_text())[1] for log in logs]
    assert epochs == ["3", "2", "1"]


def test_a_path_that_a_cluster_jobs_shell_would_expand_is_refused(checkout):
    config = tiny({"results_dir": "Zoë's $results"})
    assert checkout.jobs(config)
    output = checkout.run(config, "--dry-run", "--profile", "profiles/slurm", fails=True)
    assert "results_dir contains $" in output


def test_a_target_whose_study_is_not_run_says_so(checkout):
    output = checkout.run(tiny(), targets=["pretraining_fig1"], fails=True)
    assert "pretraining_fig1 needs the study heterogeneity. Add it to `run`." in output
    assert "Traceback" not in output


def test_snakemakes_linter_is_content(checkout):
    assert "Congratulations" in checkout.run(tiny(), "--lint")
