"""No file that the manual says to send or share has a site's samples, names or paths."""

import base64
import hashlib
import io
import json
import shutil
from urllib.parse import quote

import numpy as np
import pandas as pd
import pytest
from backbones import write_resnet, write_text_encoder
from PIL import Image

from oneshot_fl import api

SITES, CLASSES = ("Sankt Göran", "mercyhospital"), ["crow", "wren"]


def leaks(content, secrets):
    """The names of the secrets that `content` holds, as they are or in base64."""

    def forms(secret):
        encoded = [base64.b64encode(secret[start:])[:-4] for start in range(3)]
        return [secret, *(form for form in encoded if len(form) >= 12)]

    return {name for name, each in secrets for form in forms(each) if form in content}


@pytest.fixture(scope="module")
def federation(tmp_path_factory, small):
    root, draw, secrets = tmp_path_factory.mktemp("homefolder"), np.random.default_rng(0), []
    for part, site, label, index in np.ndindex(2, 2, 2, 5):
        folder = root / ("data", "keptback")[part] / SITES[site] / CLASSES[label]
        folder.mkdir(parents=True, exist_ok=True)
        pixels = draw.integers(0, 256, (24, 24, 3), np.uint8)
        Image.fromarray(pixels).save(file := folder / f"patientname{index}.png")
        thumbnail = np.asarray(Image.fromarray(pixels).resize((8, 8), Image.Resampling.BICUBIC))
        digest, row = hashlib.sha256(thumbnail.tobytes()).digest()[:16], pixels[0]
        rows = row, row[:, 0], row.astype("f4"), row.astype("f4") / 255
        secrets += [("pixels", each.tobytes()) for each in rows]
        secrets += [("pixels", file.read_bytes()[60:90])]
        secrets += [("digest", digest), ("digest", digest.hex().encode())]
    texts = [("file name", "patientname"), ("path", root.name), ("path", str(root.parent))]
    texts += [("path", "ownweights"), *(("site", site) for site in SITES)]
    for kind, text in texts:
        secrets += [(kind, form.encode()) for form in (text, json.dumps(text)[1:-1], quote(text))]
    (root / "keptback" / SITES[0] / "patientname.txt").write_text("A note")
    shutil.copytree(small["backbone"], root / "ownweights")
    write_resnet(root / "ownweights.safetensors")
    return root, secrets


@pytest.mark.parametrize(
    "options",
    [
        {"exact": True},
        {"epsilon": 1000, "classes": CLASSES},
        {"exact": True, "kind": "model", "epochs": 1, "image_size": 24},
    ],
    ids=["exact", "private", "model"],
)
def test_contributions_models_exports_and_the_page(federation, tmp_path, options):
    root, secrets = federation
    backbone = root / ("ownweights.safetensors" if "kind" in options else "ownweights")
    files = [
        api.contribute(
            root / "data" / site, tmp_path / f"{site}.st", backbone=backbone, **options
        ).path
        for site in SITES
    ]
    model = api.combine(files, tmp_path / "model.st")
    kept_back = [root / "keptback" / site for site in SITES]
    api.evaluate(model.path, kept_back, tmp_path / "scores", against=files[:1])
    shared = [*files, model.path, tmp_path / "scores.html"]
    if options == {"exact": True}:
        api.export(model.path, tmp_path / "model.onnx")
        shared.append(tmp_path / "model.onnx")
    if "kind" in options:  # a hundred megabytes of weights, searched for some of the pixels
        secrets = secrets[:14] + secrets[-18:]
    for file in shared:
        assert not leaks(file.read_bytes(), secrets), file
    assert leaks(model.record.read_bytes(), secrets) == {"site", "path"}
    assert leaks((tmp_path / "scores.csv").read_bytes(), secrets) == {"site"}


@pytest.mark.parametrize("is_private", [False, True], ids=["exact", "private"])
@pytest.mark.parametrize("kind", ["rows", "texts"])
def test_those_of_tables_and_texts(tmp_path, kind, is_private):
    (root := tmp_path / "homefolder").mkdir()
    draw, secrets = np.random.default_rng(0), [("path", b"homefolder"), ("path", b"ownweights")]
    for part, site in np.ndindex(2, 2):
        columns = {"label": CLASSES * 20, "age": draw.normal(50, 9, 40), "client": SITES[site]}
        columns |= {"note": [f"a b confession{draw.integers(10**9)}" for _ in range(40)]}
        columns |= {"name": [f"patientname{n // 8}" for n in range(40)], "patient_id": range(40)}
        frame = pd.DataFrame(columns | {"ward": ["royalsuite", *["east", "west", "west"] * 13]})
        frame.to_csv(root / f"{SITES[site]}{part}.csv", index=False)
        for age, note in zip(frame["age"], frame["note"], strict=True):
            secrets += [
                ("cell", form) for form in (np.float64(age).tobytes(), f"{age}"[:12].encode())
            ]
            digest = hashlib.sha256(note.encode()).digest()[:16]
            secrets += [("digest", digest), ("digest", digest.hex().encode())]
    secrets += [("cell", word) for word in (b"confession", b"patientname", b"royalsuite")]
    secrets += [("site", form.encode()) for s in SITES for form in (s, json.dumps(s)[1:-1])]
    options = {"epsilon": 1000, "classes": CLASSES} if is_private else {"exact": True}
    if kind == "texts":
        write_text_encoder(root / "ownweights")
        options |= {"text": "note", "backbone": root / "ownweights"}
    elif is_private:
        options["ranges"] = {"age": [0, 100], "ward": ["east", "west"]}
    files = [
        api.contribute(root / f"{site}0.csv", root / f"{site}.st", label="label", **options).path
        for site in SITES
    ]
    model = api.combine(files, root / "model.st")
    kept_back = [root / f"{site}1.csv" for site in SITES]
    api.evaluate(model.path, kept_back, root / "scores", against=files[:1])
    shared = [*files, model.path, root / "scores.html"]
    if kind == "rows":
        api.export(model.path, root / "model.onnx")
        shared.append(root / "model.onnx")
    for file in shared:
        assert not leaks(file.read_bytes(), secrets), file
    assert leaks(kept_back[0].read_bytes(), secrets) == {"cell", "site"}
    assert leaks(model.record.read_bytes(), secrets) == {"site", "path"}


def test_the_search_finds_what_it_looks_for(federation):
    root, secrets = federation
    file, arrays = next(root.glob("data/*/*/*.png")), io.BytesIO()
    np.save(arrays, np.asarray(Image.open(file)).transpose(2, 0, 1).copy())
    assert leaks(arrays.getvalue(), secrets) == {"pixels"}
    assert leaks(b"data:image/png;base64," + base64.b64encode(file.read_bytes()), secrets) == {
        "pixels"
    }
    assert leaks(json.dumps(str(file)).encode(), secrets) == {"file name", "path", "site"}
