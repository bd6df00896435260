"""Every study of beyond.yaml at smoke size, and its rules under Snakemake."""

import yaml
from backbones import write_resnet, write_transformer
from checkout import METRICS, ROOT, job_counts, tiny
from digit_files import write_digits
from pipeline import make_figures, run_plan

from oneshot_fl.config.load import load_config
from oneshot_fl.papers import ENTRIES
from oneshot_fl.plan.plan import Plan
from oneshot_fl.report.csvfile import read_csv

SMOKE = """
imagenet_weights: {resnet18: WEIGHTS}
pretrained:
  own_groupnorm: &own {dataset: other, epochs: 1, width: 8}
  own_batchnorm: *own
studies:
  heads: &on_disk {set: {weights: WEIGHTS, image_size: 32}}
  head_features: *on_disk
  head_resolution: {set: {weights: WEIGHTS}, vary: {image_size: [16, 32]}}
  head_backbones:
    set: {image_size: 32}
    vary: {backbone: {ResNet-18: {weights: WEIGHTS}, ResNet-50: null, DINOv2-small: {weights: VIT}}}
  privacy:
    set: {image_size: 32}
    vary: {backbone: {ResNet-18: null, DINOv2-small: {weights: VIT, image_size: 32}}}
  soups: &narrow {set: {weights: own_groupnorm, width: 8}}
  own_pretraining: {set: {width: 8}, vary: {weights: [random, own_batchnorm, own_groupnorm]}}
  learned_checkpoints: *narrow
  oneshot_regularizers: {set: {weights: own_batchnorm, width: 8}}
  families:
    set: {width: 4}
    special_cases: [{where: {method: gaussian_head}, set: {image_size: 32}}]
override:
  {dataset: digits, train_size: 100, test_size: 30, clients: 2, alpha: 0.1, seed: 90, holdout: 0.4}
"""
SHORT = {
    **{"epochs": 4, "checkpoint_every": 2, "selector_seeds": 2, "nn.epochs": 2, "fedavg.rounds": 1},
    "fusefl": {"stages": 2, "calibration_samples": 10},
    "dense": {"epochs": 1, "generator_steps": 1, "batch_size": 4, "generator_width": 4},
}


def test_every_study_builds_with_its_figure(tmp_path):
    write_resnet(tmp_path / "w.safetensors")
    write_transformer(tmp_path / "vit")
    text = SMOKE.replace("WEIGHTS", f"{tmp_path}/w.safetensors").replace("VIT", f"{tmp_path}/vit")
    smoke = yaml.safe_load(text)
    smoke["override"] |= SHORT
    few = {head: {"random_features": 16} for head in ("gaussian_head", "ridge_head")}
    for study, bundle in (("heads", "best"), ("head_features", "5 random features")):
        smoke["studies"][study] = smoke["studies"][study] | {"vary": {"features": {bundle: few}}}
    other = write_digits(tmp_path / "other", range(3), 8)
    smoke |= {"results_dir": tmp_path, "datasets": {"other": {"path": other}}}
    files = [ROOT / "config" / name for name in ("config.yaml", "privacy.yaml", "beyond.yaml")]
    smoke["run"] = [*yaml.safe_load(files[-1].read_text())["run"], "privacy"]
    plan = run_plan(Plan(load_config(files, smoke)))
    make_figures(plan, "plot_study", "plot_partition", "tabulate_study")

    assert len(plan.studies) == 10
    for name, study in plan.studies.items():
        assert len(read_csv(tmp_path / name / "metrics.csv")) == len(study.rows) > 1
    page = (tmp_path / "report.html").read_text()
    for name in (name for name in ENTRIES if name.startswith("beyond")):
        assert read_csv(tmp_path / f"figures/{name}.csv", ["mean"])["mean"].notna().all()
        assert f'id="{name}"' in page
    cells = read_csv(tmp_path / "figures/beyond_fig_soups.csv", ["mean"])
    means = cells[cells["method"] == "weighted_average"].set_index(["quantity", "soup"])["mean"]
    change = means["accuracy", "affinity"] - means["accuracy", "base"]
    assert abs(means["change", "affinity"] - change) < 1e-6


def test_the_rules_run_under_snakemake_and_a_new_alpha_needs_no_features(checkout):
    write_transformer(checkout.path / "vit")
    write_digits(checkout.path / "other", range(3), 8)
    own = {"dataset": "other", "model": "resnet10", "width": 16, "epochs": 1}
    study = {"methods": ["average", "ridge_head"], "set": {"weights": "own"}}
    study["special_cases"] = [{"where": {"method": "ridge_head"}, "set": {"weights": "vit"}}]
    top = {"datasets": {"other": {"path": "other"}}, "pretrained": {"own": own}}
    learned = {"checkpoint": "learned", "checkpoint_every": 1, "selector_seeds": 2}
    config = tiny(top, {"studies": {"mine": study}, "clients_per_job": 2}, **learned)
    ran = job_counts(checkout.run(config, targets=[METRICS]))
    assert {"pretrain_model", "select_checkpoints", "fetch_backbone", "solve_head"} <= ran.keys()
    assert len(checkout.metrics()) == 2
    config = tiny(config, {"studies": {"mine": {"methods": ["ridge_head"]}}, "clients_per_job": 1})
    assert checkout.jobs(tiny(config, alpha=0.5), targets=[METRICS]) == {
        "partition_dataset": 1, "summarize_client": 2, "solve_head": 1, "collect_metrics": 1,
    }  # fmt: skip
