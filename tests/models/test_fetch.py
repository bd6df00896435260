import hashlib
import io
import os
from pathlib import Path

import pytest
import safetensors.torch
import torch
import torchvision

from oneshot_fl.errors import UserError
from oneshot_fl.models import fetch as fetching
from oneshot_fl.models.fetch import fetch
from oneshot_fl.models.hub import why_unreachable

WEIGHTS = {"conv1.weight": torch.arange(4.0)}


@pytest.mark.parametrize(
    "save",
    [
        safetensors.torch.save_file,
        torch.save,
        lambda weights, path: torch.save({"epoch": 3, "state_dict": weights}, path),
        lambda weights, path: torch.save({f"module.{k}": v for k, v in weights.items()}, path),
    ],
    ids=["safetensors", "torch", "wrapped", "data parallel"],
)
def test_files_as_people_save_them(tmp_path, save):
    save(WEIGHTS, tmp_path / "my weights.pt")
    torch.testing.assert_close(fetch(str(tmp_path / "my weights.pt"), "resnet18"), WEIGHTS)


class Touches:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_a_pickle_never_runs_code(tmp_path):
    torch.save({"conv1.weight": Touches(tmp_path / "ran")}, tmp_path / "w.pt")
    with pytest.raises(UserError, match="more than tensors"):
        fetch(str(tmp_path / "w.pt"), "resnet18")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"<html>Not found</html>", "damaged"),
        (safetensors.torch.save(WEIGHTS)[:-4], "damaged"),
        (safetensors.torch.save({"w": torch.tensor([torch.nan])}), "NaN"),
    ],
)
def test_damaged_files_are_refused(tmp_path, content, message):
    (tmp_path / "w.pt").write_bytes(content)
    with pytest.raises(UserError, match=message):
        fetch(str(tmp_path / "w.pt"), "resnet18")


def test_torchvision_weights_come_through_its_checked_download(tmp_path, monkeypatch):
    buffer = io.BytesIO()
    torch.save(WEIGHTS, buffer)
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "cache"))
    entry = torchvision.models.ResNet18_Weights.IMAGENET1K_V1.value
    served = tmp_path / f"resnet18-{hashlib.sha256(buffer.getvalue()).hexdigest()[:8]}.pth"
    monkeypatch.setattr(entry, "url", served.as_uri())
    served.write_bytes(buffer.getvalue()[:-1])
    with pytest.raises(UserError, match=r"Could not download.*imagenet_weights\.resnet18"):
        fetch("torchvision/IMAGENET1K_V1", "resnet18")
    served.write_bytes(buffer.getvalue())
    torch.testing.assert_close(fetch("torchvision/IMAGENET1K_V1", "resnet18"), WEIGHTS)
    with pytest.raises(UserError, match="no IMAGENET1K_V2 weights"):
        fetch("torchvision/IMAGENET1K_V2", "resnet18")


@pytest.fixture
def without_torchvisions_host(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "cache"))
    for model in ("resnet18", "resnet50"):
        for entry in torchvision.models.get_model_weights(model):
            monkeypatch.setattr(entry.value, "url", (tmp_path / "gone-00000000.pth").as_uri())


@pytest.mark.parametrize(
    ("model", "printed"),  # the first values of torchvision's conv1, as others have printed them
    [
        ("resnet18", [-1.0419e-02, -6.1356e-03, -1.8098e-03]),
        ("resnet50", [1.3335e-02, 1.4664e-02, -1.5351e-02]),
    ],
)
@pytest.mark.slow
def test_the_hubs_copy_stands_in_and_says_so(without_torchvisions_host, model, printed):
    if (reason := why_unreachable(f"timm/{model}.tv_in1k")) and not os.getenv("CI"):
        pytest.skip(reason)
    said = []
    weights = fetch("torchvision/IMAGENET1K_V1", model, said.append)
    assert weights["conv1.weight"].flatten()[:3].tolist() == pytest.approx(printed, rel=1e-4)
    assert f"The same weights were taken from timm/{model}.tv_in1k" in said[0]


def test_other_weights_never_stand_in(without_torchvisions_host, tmp_path, monkeypatch):
    safetensors.torch.save_file(WEIGHTS, tmp_path / "other")
    monkeypatch.setattr(fetching, "download_weights", lambda _: tmp_path / "other")
    with pytest.raises(UserError, match="no longer holds the weights that were compared"):
        fetch("torchvision/IMAGENET1K_V1", "resnet18")
    with pytest.raises(UserError, match="Could not download"):
        fetch("torchvision/IMAGENET1K_V2", "resnet50")
