"""`evaluate` against scikit-learn and published intervals."""

import shutil

import numpy as np
import pytest
from digit_files import write_digits
from page_check import check_page
from PIL import Image
from pipeline import results, run_all
from site_world import NAMES, command
from sklearn import metrics
from tables import wines

from oneshot_fl import api
from oneshot_fl.errors import UserError
from oneshot_fl.report.csvfile import read_csv
from oneshot_fl.sites.scoring import Answers, gain, scores


def figures(answers, metric):
    return [row for row in scores(answers) if row["metric"] == metric]


@pytest.mark.parametrize("seed", range(3))
def test_the_figures_are_scikit_learns(seed):
    draw, classes = np.random.default_rng(seed), ["a", "b", "c", "d"]
    weights = draw.integers(1, 6, (200, 4)) ** 3  # with ties
    probabilities, true = weights / weights.sum(1, keepdims=True), draw.choice(classes, 200)
    answers = Answers(classes, probabilities, true)
    pair = true, np.array(classes)[probabilities.argmax(1)]
    for metric, expected in {
        "accuracy": 100 * metrics.accuracy_score(*pair),
        "balanced_accuracy": 100 * metrics.balanced_accuracy_score(*pair),
        "recall": 100 * metrics.recall_score(*pair, average=None),
        "auc": metrics.roc_auc_score(true, probabilities, multi_class="ovr"),
        "confusion": metrics.confusion_matrix(*pair).ravel(),
    }.items():
        np.testing.assert_allclose([row["value"] for row in figures(answers, metric)], expected)


def answered(*pairs):
    """For each (confidence in `a`, true class, count)."""
    sure, true = (np.repeat([pair[i] for pair in pairs], [n for *_, n in pairs]) for i in (0, 1))
    return Answers(["a", "b"], np.stack([sure, 1 - sure], axis=1), true)


def test_calibration_and_intervals_by_hand():
    answers = answered((1.0, "a", 2), (0.9, "b", 2), (0.35, "b", 4))
    (error,) = figures(answers, "calibration_error")
    assert error["value"] == pytest.approx(0.5 * (95 - 50) + 0.5 * (100 - 65))
    # Newcombe (1998) has Wilson's interval for 81 of 263.
    (accuracy,) = figures(answered((1.0, "a", 81), (1.0, "b", 182)), "accuracy")
    assert (accuracy["low"], accuracy["high"]) == pytest.approx((25.53, 36.62), abs=0.01)
    # With a half added to each cell: 10/100, and a variance of (15 - 1) / 100².
    ours, other = answered((1.0, "a", 96), (0.0, "a", 2)), answered((0.0, "a", 12), (1.0, "a", 86))
    row, half = gain(ours, other), 1.96 * 14**0.5
    assert (row["low"], row["high"]) == pytest.approx((10 - half, 10 + half), abs=0.01)


def test_sites_the_whole_and_a_sites_own_model(world, tmp_path):
    sites = [
        write_digits(tmp_path / "<b>north/held", range(3), 4, start=100, names=NAMES),
        write_digits(tmp_path / "=south/held", [3, 4, 5], 3, start=110, names=[*NAMES, "new"]),
    ]
    own = ["--against", world / "a.st", "--against", world / "Zoë's c.st"]
    printed = command("evaluate", world / "model.st", *sites, *own, "--out", tmp_path / "e.html")
    assert "their samples count as mistakes: new" in printed
    table = read_csv(tmp_path / "e.csv", ["value"]).set_index(["metric", "model", "site"])["value"]
    api.combine([world / "a.st"], tmp_path / "alone.st")
    for name, model in (("model.st", world / "model.st"), ("a.st", tmp_path / "alone.st")):
        labels = api.predict(model, sites)
        right = 100 * (labels["label"] == labels["true_label"]).to_numpy()
        expected = {"<b>north/held": right[:12], "=south/held": right[12:], "(all)": right}
        for site, each in expected.items():
            assert table.loc[[("accuracy", name, site)]].item() == pytest.approx(each.mean())
    assert table.loc[[("accuracy", "Zoë's c.st", "=south/held")]].item() == pytest.approx(100 / 3)
    assert "'=south" in (tmp_path / "e.csv").read_text()
    text = check_page(tmp_path / "e.html")
    assert all(name in text for name in ("Site 2", "<script>", "Other model 2"))
    assert "1 is <b>north/held, 2 is =south/held" in printed


def test_clients_are_sites(world, tmp_path):
    for site, count in (("a", 4), ("b", 3)):
        write_digits(tmp_path / site, range(2), count, 100 + 10 * count, NAMES)
    table = api.evaluate(world / "model.st", tmp_path, levels=["client", "class"])
    assert list(table.query("metric == 'accuracy'")["samples"]) == [8, 6, 14]


def test_patients_are_no_sites(world, tmp_path):
    rows = [f"{file},{file.parent.name},p{n}" for n, file in enumerate(world.glob("new/*/*"))]
    (file := tmp_path / "north.csv").write_text("\n".join(["path,label,group", *rows]), "utf-8")
    assert set(api.evaluate(world / "model.st", file)["site"]) == {"north.csv", "(all)"}


def test_mistakes_are_refused_and_other_files_kept(world, tmp_path):
    (tmp_path / "mine.html").write_text("<!doctype html>\nMine")
    for data, out, message in (
        ([world / "new"], "mine", "--force"),
        ([world / "new"] * 2, "e", "is given twice"),
        ([write_digits(tmp_path / "(all)", [0], 2, 100, names=NAMES)], "e", "stands for all sites"),
        ([write_digits(tmp_path / "other", [7], 2)], "e", "knows none of the data's classes"),
    ):
        with pytest.raises(UserError, match=message):
            api.evaluate(world / "model.st", data, tmp_path / out)
    assert not list(tmp_path.glob("*.csv"))


def test_a_model_of_a_table(tmp_path):
    (frame := wines().drop(columns="client")).to_csv(file := tmp_path / "wine.csv", index=False)
    top = {"datasets": {"wine": {"path": file, "label": "cultivar"}}}
    study = {"methods": ["gaussian_head"]}
    plan = run_all(tmp_path, study, top=top, dataset="wine", train_size=None, test_size=None)
    frame.loc[:29, "cultivar"] = None
    model, is_new = results(plan)[0].path, frame["split"] == "test"
    for table in (frame, frame.drop(columns="split")):
        table.to_csv(file, index=False)
        labels, accuracy = (
            api.predict(model, file)[is_new].dropna(),
            api.evaluate(model, file).iloc[0],
        )
        assert accuracy["samples"] == len(labels) < sum(is_new)
        assert accuracy["value"] == pytest.approx(
            100 * np.mean(labels["label"] == labels["true_label"])
        )


def test_a_test_part_may_hold_classes_that_only_other_sites_trained_on(world, tmp_path):
    shutil.copytree(world / "b", tmp_path / "train")
    shutil.copytree(world / "new", tmp_path / "test")
    rows = [f"{file},{file.parent.name},test" for file in tmp_path.glob("test/*/*")]
    listed = tmp_path / "only_test.csv"
    listed.write_text("\n".join(["path,label,split", *rows]), encoding="utf-8")
    expected = api.evaluate(world / "model.st", world / "new")["value"]
    for data in (listed, tmp_path):
        np.testing.assert_allclose(api.evaluate(world / "model.st", data)["value"], expected, 1e-3)
        listed.unlink(missing_ok=True)


def test_arrays_of_test_images_alone_are_scored_and_never_trained_on(world, tmp_path):
    files = sorted(world.glob("new/*/*"))
    images = np.stack([Image.open(file) for file in files])
    labels = [file.parent.name for file in files]
    np.savez(data := tmp_path / "held.npz", x_test=images, y_test=labels)
    expected = api.evaluate(world / "model.st", world / "new")["value"]
    np.testing.assert_allclose(api.evaluate(world / "model.st", data)["value"], expected, 1e-3)
    top = {"datasets": {"held": {"path": data}}}
    with pytest.raises(UserError, match=r"It needs .*`train_images`"):
        run_all(tmp_path, {}, top=top, dataset="held", train_size=None, test_size=None)
    np.savez(data, x_test=images.astype(np.uint16) * 16, y_test=labels)
    with pytest.raises(UserError, match="pixel-range"):
        api.evaluate(world / "model.st", data)


def test_the_current_folder_gets_the_usual_names(world, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    api.evaluate(world / "model.st", world / "new", ".")
    assert sorted(file.name for file in tmp_path.iterdir()) == ["evaluation.csv", "evaluation.html"]
