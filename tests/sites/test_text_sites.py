"""Sites with texts, against transformers and scikit-learn on the pooled texts."""

import shlex

import numpy as np
import pandas as pd
import pytest
import torch
from backbones import write_text_encoder, write_transformer
from site_world import command
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from transformers import AutoTokenizer

from oneshot_fl import api
from oneshot_fl.errors import UserError
from oneshot_fl.methods.heads import privacy
from oneshot_fl.methods.heads.statistics import Statistics

WORDS, CLASSES = [f"w{n}" for n in range(30)], ["card", "loan", "other"]


def messages(count, seed, classes=3):
    draw = np.random.default_rng(seed)
    labels = draw.integers(classes, size=count)
    texts = [" ".join(draw.choice(WORDS[8 * n : 8 * n + 14], draw.integers(6, 14))) for n in labels]
    return pd.DataFrame({"body": texts, "topic": np.array(CLASSES)[labels]})


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("encoder")
    return folder, write_text_encoder(folder, WORDS)


@pytest.fixture
def send(encoder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))

    def sent(frame, name, **options):
        frame.to_csv(f"{name}.csv", index=False)
        usual = {"text": "body", "label": "topic", "backbone": encoder[0], "force": True}
        usual |= {"classes": CLASSES} if "epsilon" in options else {"exact": True}
        return api.contribute(f"{name}.csv", f"{name}.st", **usual | options)

    return sent


def test_the_joined_head_is_scikit_learns_on_the_pooled_texts(encoder, send, tmp_path, capsys):
    north, south, new = messages(60, 0), messages(40, 1, classes=2), messages(30, 2)
    send(
        pd.concat([north, messages(3, 3).assign(topic="rare"), north[:2].assign(body=" ")]),
        "north",
        max_tokens=12,
    )
    said = capsys.readouterr().err
    assert all(words in said for words in ("2 rows have no text", "'rare' (3)", "than 12 tokens"))
    (tmp_path / "south").mkdir()
    typed = south.assign(topic=south["topic"].str.title()).iloc[:, ::-1]
    typed.to_json("south/train.jsonl", orient="records", lines=True)
    new.to_parquet("south/test.parquet")
    flags = "--text", "body", "--label", "topic", "--backbone", encoder[0], "--max-tokens", 12
    printed = command("contribute", "south", "--out", "south.st", *flags, fails=True)
    assert "these 40 texts" in printed and not (tmp_path / "south.st").exists()
    command(*next(shlex.split(line)[1:] for line in printed.splitlines() if "--exact" in line))
    given = "--shrinkage", 0.1, "--temperature", 1
    assert "100 texts" in command("combine", "north.st", "south.st", "--out", "m.st", *given)
    tokenizer = AutoTokenizer.from_pretrained(encoder[0])

    @torch.no_grad()
    def features(frame):
        each = (
            tokenizer(t, truncation=True, max_length=12, return_tensors="pt") for t in frame["body"]
        )
        return np.float64([encoder[1](**one).last_hidden_state[0].mean(0).numpy() for one in each])

    pooled = pd.concat([north, south])
    lda = LinearDiscriminantAnalysis("lsqr", 0.1).fit(features(pooled), pooled["topic"])
    new[["body"]].to_csv("new.csv", index=False)
    labels = api.predict("m.st", "new.csv")
    assert list(labels["label"].str.lower()) == list(lda.predict(features(new)))
    np.testing.assert_allclose(
        labels["confidence"], lda.predict_proba(features(new)).max(1), atol=1e-3
    )
    scored = command("evaluate", "m.st", "south", "--against", "south.st")
    assert f"accuracy {lda.score(features(new), new['topic']):.1%}" in scored
    assert "at 12 tokens" in command("inspect", "m.st")
    assert "cannot be exported" in command("export", "m.st", "--out", "m.onnx", fails=True)
    with pytest.raises(UserError, match="different max_tokens"):
        api.combine(["north.st", send(new, "long").path], "other.st")


def test_no_text_counts_twice_but_two_sites_may_share_a_phrase(send):
    north, thanks = messages(60, 0), pd.DataFrame({"body": ["thanks"], "topic": ["other"]})
    files = [
        send(pd.concat([own, thanks]), name).path
        for name, own in (("a", north), ("b", messages(60, 1)))
    ]
    api.combine(files, "m.st")
    shouted = north[:1].assign(body=north["body"][0].upper().replace(" ", "  "))
    pd.concat([shouted, messages(50, 2)]).to_csv("new.csv", index=False)
    assert api.evaluate("m.st", "new.csv")["samples"][0] == 50
    with pytest.raises(UserError, match="some of the same texts"):
        api.combine([files[0], send(north[:40], "part").path], "other.st")


def test_one_more_text_changes_a_private_file_by_that_text_alone(send, monkeypatch):
    monkeypatch.setattr("oneshot_fl.sites.contribute.from_system", lambda _: lambda exact, _: exact)
    texts = messages(20, 0)
    before = send(texts, "a", epsilon=1)
    for body, topic, is_used in (
        ("w1 " * 300, "LOAN", True),
        (texts["body"][0], "card", True),
        ("", "card", False),
        ("w2", "-1", False),
    ):
        after = send(
            pd.concat([texts, pd.DataFrame({"body": [body], "topic": [topic]})]), "a", epsilon=1
        )
        assert after.header == before.header
        one, other = (privacy.as_vector(Statistics(**file.arrays)) for file in (before, after))
        assert np.linalg.norm(other - one) == pytest.approx(is_used * privacy.SENSITIVITY, abs=1e-3)


def test_mistakes_are_refused(send, tmp_path):
    write_transformer(tmp_path / "vit")
    for options, message in (
        ({"backbone": "vit"}, "model of images"),
        ({"backbone": "random"}, "no model of text"),
        ({"flips": True}, "`--flips` is not for texts"),
        ({"text": "message"}, "'message'"),
        ({"label": "category"}, "'category'"),
        ({"label": "body"}, "both name"),
    ):
        with pytest.raises(UserError, match=message):
            send(messages(30, 0), "a", **options)
    assert not (tmp_path / "a.st").exists()
