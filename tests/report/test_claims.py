import math

import numpy as np
import pandas as pd
import pytest
from report.synthetic import PAPER, SEEDS, make_paper_study, planted
from scipy.stats import sem, ttest_rel

from oneshot_fl.methods import DEFAULTS
from oneshot_fl.papers.pretraining.claims import claims
from oneshot_fl.papers.pretraining.design import DESIGN
from oneshot_fl.report.claims import ABOVE_ZERO, BELOW_ZERO, Claim, Evidence, Verdict, score
from oneshot_fl.report.study import Studies, drop_from_peak, epochs_to_95, load_studies
from oneshot_fl.report.study_file import read_study_file, write_study_file


def scored(results, words, studies=tuple(PAPER)):
    (claim,) = [claim for claim in claims() if words in claim.text]
    return score(claim, load_studies(results, studies))


@pytest.fixture(scope="module")
def full(tmp_path_factory):
    results = tmp_path_factory.mktemp("full")
    for name in PAPER:
        make_paper_study(results, name)
    return load_studies(results, list(PAPER))


def test_a_claim_pairs_by_seed_as_scipy_does_and_adds_the_test_sets_error(tmp_path):
    table = {"base": [69.18, 63.82, 69.08], "layer_weight_decay": [69.68, 64.52, 69.46]}
    make_paper_study(
        tmp_path,
        "regularization",
        {"regularizer": list(table), "alpha": [0.05], "seed": [92, 90, 91]},
        accuracy=lambda run: table[run["regularizer"]][SEEDS.index(run["seed"])],
    )
    found = scored(tmp_path, "weight decay raises")
    expected = ttest_rel(table["layer_weight_decay"], table["base"]).confidence_interval()
    right = {
        name: [np.arange(10_000) < round(100 * each) for each in table[name]] for name in table
    }
    gains = 100 * (np.mean(right["layer_weight_decay"], 0) - np.mean(right["base"], 0))
    half = math.hypot((expected.high - expected.low) / 2, 1.96 * sem(gains))
    assert (found.ours.low, found.ours.high) == pytest.approx(
        (gains.mean() - half, gains.mean() + half), abs=0.002
    )
    assert (found.verdict, found.scope) == (Verdict.HOLDS, "α = 0.05")


@pytest.mark.parametrize(
    ("values", "bounds", "verdict", "reason"),
    [
        ([1, 1.1, 1.2], ABOVE_ZERO, Verdict.HOLDS, ""),
        ([1, 1.1, 1.2], BELOW_ZERO, Verdict.FAILS, ""),
        ([0.9, -0.4, 0.4], ABOVE_ZERO, Verdict.INCONCLUSIVE, "includes 0"),
        ([5], ABOVE_ZERO, Verdict.INCONCLUSIVE, "One seed"),
        ([5, 5.1, math.nan], ABOVE_ZERO, Verdict.INCONCLUSIVE, "missing for seed 92"),
        ([0, 0, 0], ABOVE_ZERO, Verdict.INCONCLUSIVE, "Exactly 0"),
        ([0, 0, 0], BELOW_ZERO, Verdict.INCONCLUSIVE, "0"),
        ([0.1 + 0.2 - 0.3] * 3, ABOVE_ZERO, Verdict.INCONCLUSIVE, "Exactly 0"),
        ([0, 0, 0], (-2, 2), Verdict.INCONCLUSIVE, "Exactly 0"),
        ([-3, 0, 3], (-2, 2), Verdict.INCONCLUSIVE, "includes -2 and 2"),
        ([0.3, 0.4, 0.5], (-2, 2), Verdict.HOLDS, ""),
        ([5, 5.1, 5.2], (-2, 2), Verdict.FAILS, ""),
    ],
)
def test_verdicts(values, bounds, verdict, reason):
    seeds = pd.Index([str(seed) for seed in SEEDS[: len(values)]], name="seed")
    claim = Claim("", "", "", bounds, lambda _: Evidence(pd.Series(values, seeds, dtype=float)))
    found = score(claim, Studies())
    assert found.verdict == verdict
    assert reason in found.reason


@pytest.mark.parametrize(("gain", "verdict"), [(0.01, Verdict.INCONCLUSIVE), (1, Verdict.HOLDS)])
def test_a_gap_of_one_test_sample_at_every_seed_supports_no_claim(tmp_path, gain, verdict):
    make_paper_study(
        tmp_path,
        "regularization",
        accuracy=lambda run: run["seed"] - 20 + gain * (run["regularizer"] != "base"),
    )
    assert scored(tmp_path, "weight decay raises").verdict == verdict


def test_each_claims_weights_give_its_mean(full):
    measured = [claim.measure(full) for claim in claims()]
    accuracies = [each for each in measured if each.is_accuracy]
    assert len(accuracies) == 18
    for each in accuracies:
        terms = (w * full[name].runs["accuracy"][run] for (name, run), w in each.weights.items())
        assert sum(terms) == pytest.approx(each.values.mean())


def test_convergence_statistics():
    curve = pd.Series([50, 76, 70, 80, 77], index=[20, 40, 60, 80, 100])
    assert (epochs_to_95(curve), drop_from_peak(curve)) == (40, 3)


def test_published_numbers_are_the_papers_and_meet_their_own_claims():
    numbered = [claim for claim in claims() if claim.published is not None]
    assert all(claim.bounds[0] < claim.published < claim.bounds[1] for claim in numbered)
    stated_in_the_paper = {4.79, -2.33, 0.66, 0.31, 57.63}
    assert stated_in_the_paper <= {round(claim.published, 2) for claim in numbered}


def test_planted_effects_are_recovered(full):
    *directional, random, pretrained = (score(claim, full) for claim in claims())
    assert {found.verdict for found in directional} == {Verdict.HOLDS}
    affinity = -20 * (0.1 + 0.1**0.5 + 1) / 3
    sizes = [5, 0, 5, 10, 10, -2, 1, -1, 3, 0.5, -1.5, -1, -4, affinity, -18, 4, 0, -12, 16]
    assert [found.ours.mean for found in directional[:19]] == pytest.approx(sizes, abs=0.15)
    assert (random.ours.mean, pretrained.ours.mean) == pytest.approx((58, 68), abs=0.1)
    assert Verdict.NOT_COMPARABLE not in (random.verdict, pretrained.verdict)


@pytest.mark.parametrize(
    ("vary", "settings", "as_published"),
    [
        ({}, {}, True),
        ({"alpha": [0.05], "seed": [1, 2, 3]}, {}, True),
        ({"weights": ["random", "timm/resnet18.tv_in1k"]}, {}, True),
        ({"weights": ["random", "timm/resnet18.a1_in1k"]}, {}, False),
        ({"alpha": [0.05, 0.07]}, {}, False),
        ({}, {"epochs": 6}, False),
    ],
)
def test_a_claim_holds_or_fails_only_with_the_papers_recipe(tmp_path, vary, settings, as_published):
    make_paper_study(tmp_path, "affinity", settings={"epochs": 1})  # no part of this claim
    found = []
    for accuracy in (planted, lambda run: 100 - planted(run)):
        make_paper_study(tmp_path, "model_size", vary, accuracy=accuracy, settings=settings)
        found.append(scored(tmp_path, "ResNet-50 does worse"))
    released = ["holds", "does not hold"]
    directions = ["same direction at this scale", "opposite direction at this scale"]
    assert [each.verdict for each in found] == (released if as_published else directions)
    assert [each.interval_verdict for each in found] == released
    assert (scored(tmp_path, "about 58%").verdict == Verdict.NOT_COMPARABLE) == bool(settings)


def test_a_part_of_the_dataset_on_disk_is_another_scale(tmp_path):
    folder = make_paper_study(tmp_path, "model_size")
    record = read_study_file(folder)
    runs = [run | {"train_size": 900} for run in record["runs"]]
    write_study_file(folder, record | {"runs": runs}, record["files"])
    assert scored(tmp_path, "ResNet-50 does worse").verdict == Verdict.SAME_DIRECTION


def test_one_missing_run_never_shifts_a_seeds_mean(tmp_path):
    def lost(run):
        return (run["model"], run["alpha"], run["seed"]) == ("resnet50", 1, 91) and "not finished"

    make_paper_study(tmp_path, "model_size", {"weights": ["random"]}, missing=lost)
    found = scored(tmp_path, "ResNet-50 does worse")
    assert (found.verdict, found.pairs) == (Verdict.INCONCLUSIVE, 2)
    assert found.ours.mean == pytest.approx(-2, abs=0.1)
    assert "no cell with weights imagenet" in scored(tmp_path, "ResNet-50 does better").reason


def test_an_added_axis_is_refused_and_not_averaged(tmp_path):
    make_paper_study(tmp_path, "affinity", {"lr": [0.1, 0.01]})
    found = scored(tmp_path, "stronger pull")
    assert (found.verdict, found.pairs) == (Verdict.INCONCLUSIVE, 0)
    assert "also varies lr" in found.reason


def test_studies_on_different_data_are_not_paired(tmp_path):
    make_paper_study(tmp_path, "model_size", {"alpha": [0.1]})
    make_paper_study(tmp_path, "resnet8", {"seed": [90, 91]})
    assert scored(tmp_path, "ResNet-8 beats").pairs == 2
    make_paper_study(tmp_path, "resnet8", settings={"train_size": 1000})
    assert "different data" in scored(tmp_path, "ResNet-8 beats").reason


def test_with_no_study_every_claim_says_what_it_lacks():
    assert all("is not in this run" in score(claim, Studies()).reason for claim in claims())


def test_differences_from_the_paper_come_from_the_settings(tmp_path, full):
    assert DESIGN.setting_differences(list(full.values())) + DESIGN.grid_differences(full) == []
    settings = {"epochs": 6, "rescale": 0.25, "weights": "timm/resnet18.a1_in1k"}
    make_paper_study(tmp_path, "affinity", {"seed": [90]}, settings=settings)
    small = load_studies(tmp_path, ["affinity"])
    found = DESIGN.setting_differences([small["affinity"]]) + DESIGN.grid_differences(small)
    assert {(each.setting, each.paper, each.ours) for each in found} == {
        ("epochs", "500", "6"),
        ("rescale", "unset", "0.25"),
        ("weights", "torchvision/IMAGENET1K_V1", "timm/resnet18.a1_in1k"),
        ("seed", "90, 91, 92", "90"),
    }


def test_every_setting_of_the_papers_methods_is_compared():
    recipe = DESIGN.settings({"study": "mine", "model": "resnet18", "weights": "imagenet"})
    used = {key for key in DEFAULTS if "." not in key or key.startswith(("nn.", "fedadam."))}
    # These have an effect only once another setting differs.
    used -= {"corruption_strength", "noisy_clients", "lora_rank", "max_tokens"}
    used -= {"shards_per_client", "soup_affinity", "soup_diversity"}
    used -= {"selector_first_seed", "selector_seeds"}
    assert used - set(recipe) == {"alpha", "seed", "threads", "keep_checkpoints"}
    assert {key for key in recipe if DEFAULTS[key] not in recipe[key]} == {"nn.lr", "weights"}
