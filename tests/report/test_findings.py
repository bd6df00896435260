from report.synthetic import SEEDS, WEIGHTS, make_study

from oneshot_fl.report.findings import findings
from oneshot_fl.report.study import CollectedStudy

GRID = {"weights": WEIGHTS, "alpha": [1, 0.1], "seed": SEEDS, "method": ["average", "nn"]}


def accuracy(run):
    """Pre-training gives `nn` 10 points, and `average` −3, 0 or 3 by seed. Skew costs both 4."""
    gain = 10 if run["method"] == "nn" else 3 * (run["seed"] - 91)
    return 50 + gain * (run["weights"] == "imagenet") - 4 * (run["alpha"] == 0.1)


def test_the_sentences_give_paired_changes_and_mark_noise(tmp_path):
    assert findings(CollectedStudy.load(make_study(tmp_path, "s", GRID, accuracy))) == [
        "With Pre-trained weights in place of Random, NN ensemble goes from 48.0% to 58.0% "
        "(+10.0 points) and Ensemble goes from 48.0% to 48.0% (+0.0 points, within the noise).",
        "As skew grows from α = 1 to 0.1, NN ensemble goes from 55.0% to 51.0% (−4.0 "
        "points) and Ensemble "
        "goes from 50.0% to 46.0% (−4.0 points).",
        "On average over weights and α, test accuracy is 53.0% for NN ensemble and "
        "48.0% for Ensemble.",
    ]


def test_nothing_is_said_of_a_method_that_lacks_a_run(tmp_path):
    def lost(run):
        return (run["method"], run["seed"], run["alpha"]) == ("nn", 92, 1) and "not finished"

    said = findings(CollectedStudy.load(make_study(tmp_path, "s", GRID, accuracy, lost)))
    assert len(said) == 2
    assert "NN" not in " ".join(said)
    assert (
        findings(CollectedStudy.load(make_study(tmp_path, "t", GRID, missing=lambda _: "no"))) == []
    )


def test_one_seed_is_named_and_a_method_that_ignores_an_axis_is_not_compared_on_it(tmp_path):
    grid = {"alpha": [1, 0.1], "method": ["central", "nn"]}
    change, _ = findings(CollectedStudy.load(make_study(tmp_path, "s", grid, accuracy)))
    assert change.endswith("0.1, NN ensemble goes from 60.0% to 56.0% (−4.0 points, one seed).")


def test_a_change_of_one_test_sample_at_every_seed_is_within_the_noise(tmp_path):
    grid = {"alpha": [1, 0.1], "seed": SEEDS}
    folder = make_study(tmp_path, "s", grid, lambda run: 70 + (run["alpha"] == 1), test_size=100)
    assert findings(CollectedStudy.load(folder))[0].endswith("(−1.0 points, within the noise).")


def test_the_level_holds_for_all_sentences_together(tmp_path):
    def accuracy(run):  # p = 0.02 for each arm
        return 50 + (run["arm"] != "base") * (run["seed"] - 87)

    for arms, is_noise in ((["a"], False), (["a", "b", "c"], True)):
        folder = make_study(tmp_path, arms[-1], {"arm": ["base", *arms], "seed": SEEDS}, accuracy)
        assert ("within the noise" in findings(CollectedStudy.load(folder))[0]) == is_noise


def test_named_arms_are_each_compared_with_the_base(tmp_path):
    gains = {"affinity": -5, "base": 0, "freeze": 2}
    folder = make_study(tmp_path, "s", {"soup": list(gains)}, lambda run: 50 + gains[run["soup"]])
    assert findings(CollectedStudy.load(folder)) == [
        "With soup affinity in place of base, NN ensemble goes from 50.0% to 45.0% "
        "(−5.0 points, one seed).",
        "With soup freeze in place of base, NN ensemble goes from 50.0% to 52.0% (+2.0 "
        "points, one seed).",
    ]


def test_a_methods_own_axis_is_not_averaged_into_the_ranking(tmp_path):
    grid = {"nn.hidden": [40, 80], "method": ["average", "nn"]}
    folder = make_study(tmp_path, "s", grid, lambda run: run["nn.hidden"] or 50)
    ranking = findings(CollectedStudy.load(folder))[-1]
    assert ranking == "Test accuracy is 40.0% to 80.0% for NN ensemble and 50.0% for Ensemble."
