"""Site files and models that the two releases wrote, made here by their own code."""

import os
import subprocess
import sys

import numpy as np
import pytest
from backbones import write_resnet
from checkout import ROOT
from digit_files import write_digits
from site_world import command

from oneshot_fl import api
from oneshot_fl.report.csvfile import read_csv
from oneshot_fl.store.results import Result

RELEASES = {
    1: "dde888131b0efca4ae365cf77f37b9ab6dbe8bcd",
    2: "5edb6e1ebf6d03b4539de4c950a8f3ee17ef8670",
}
SITES = """
import os, oneshot_fl
from oneshot_fl import api
assert oneshot_fl.__file__.startswith(os.getcwd())
for kind, start in (("statistics", {"backbone": os.path.abspath("start.safetensors")}),
                    ("model", {"backbone": "random", "model": "resnet10"})):
    options = {"kind": kind, "image_size": 16, "epochs": 1, **start}
    files = [api.contribute(n, f"{n}.{kind}", **options).path for n in "ab"]
    api.predict(api.combine(files, kind).path, "new", f"{kind}.csv")
"""


@pytest.mark.parametrize("version", RELEASES)
def test_they_open_whole_and_give_the_releases_labels(tmp_path, version):
    archive = subprocess.run(
        ["git", "archive", RELEASES[version], "src"], cwd=ROOT, capture_output=True
    )
    if archive.returncode and not os.getenv("CI"):
        pytest.skip("this copy lacks the release's commit")
    subprocess.run(["tar", "-x", "-C", tmp_path], input=archive.stdout, check=True)
    for name, digits, start in (("a", [0, 1, 8], 0), ("b", [3, 8, 9], 9), ("new", range(10), 30)):
        write_digits(tmp_path / name, digits, 4, start)
    write_resnet(tmp_path / "start.safetensors")
    env = os.environ | {"PYTHONPATH": str(tmp_path / "src")}
    subprocess.run([sys.executable, "-c", SITES], cwd=tmp_path, env=env, check=True)

    for kind in ("statistics", "model"):
        info, released = (
            Result(tmp_path / kind).info,
            read_csv(tmp_path / f"{kind}.csv", ["confidence"]),
        )
        assert info["format_version"] == version
        assert "8 (4)" in command("inspect", tmp_path / f"a.{kind}")
        assert ("From a." in command("inspect", tmp_path / kind)) == (version == 2)
        given = {"shrinkage": 0.05, "temperature": 1} if version == 1 else {}
        again = api.combine(tmp_path.glob(f"?.{kind}"), tmp_path / f"{kind} again", **given).path
        assert str(tmp_path).encode() not in again.read_bytes()
        for model in (tmp_path / kind, again):
            labels = api.predict(model, tmp_path / "new")
            assert list(labels["label"]) == list(released["label"])
            np.testing.assert_allclose(labels["confidence"], released["confidence"], atol=1e-4)
