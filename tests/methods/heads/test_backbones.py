"""Pooled features against torchvision's and transformers' own models and transforms."""

import numpy as np
import pytest
import torch
from backbones import write_resnet, write_transformer
from PIL import Image
from reference import CPU
from torchvision import transforms
from torchvision.models.feature_extraction import create_feature_extractor

from oneshot_fl.config.run_settings import RunSettings
from oneshot_fl.errors import UserError
from oneshot_fl.models.backbones import Backbone, describe_backbone
from oneshot_fl.sites.setup import fetch_backbone

PIXELS = np.random.default_rng(0).integers(0, 256, (3, 20, 20, 3), np.uint8)
RESNET = {"model": "resnet18", "stem": "imagenet", "width": 64}


def opened(source, image_size=None):
    weights, info = fetch_backbone(str(source), "resnet18")
    return Backbone(
        describe_backbone(RunSettings(RESNET, image_size=image_size), info), weights, CPU
    )


def plain_inputs(size, mean, deviation, *more):
    steps = [transforms.Resize(size, transforms.InterpolationMode.BICUBIC), *more]
    steps += [transforms.ToTensor(), transforms.Normalize(mean, deviation)]
    return torch.stack([transforms.Compose(steps)(Image.fromarray(image)) for image in PIXELS])


@pytest.mark.parametrize("mirrored", [False, True])
@torch.no_grad()
def test_a_resnet_is_torchvisions(tmp_path, mirrored):
    plain = create_feature_extractor(
        write_resnet(tmp_path / "a.safetensors"), ["layer2", "avgpool"]
    )
    flip = transforms.RandomHorizontalFlip(mirrored)
    maps = plain(plain_inputs(64, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225), flip))
    ours = opened(tmp_path / "a.safetensors", 64)(PIXELS, mirrored=mirrored)
    np.testing.assert_allclose(ours["whole0"], maps["avgpool"].flatten(1), atol=1e-4)
    np.testing.assert_allclose(ours["whole2"], maps["layer2"].mean((2, 3)), atol=1e-4)
    top_right = maps["layer2"][:, :, :4, 4:].mean((2, 3))
    np.testing.assert_allclose(ours["quadrants2"][:, 1::4], top_right, atol=1e-4)


@pytest.mark.parametrize(("kind", "size"), [("vit", None), ("vit", 32), ("convnext", None)])
@torch.no_grad()
def test_a_transformers_model_gets_its_own_size_and_normalisation(tmp_path, kind, size):
    plain, ours = write_transformer(tmp_path, kind), opened(tmp_path, size)(PIXELS)
    inputs = plain_inputs(size or 24, (0.1, 0.2, 0.3), (0.5,) * 3)
    options = {"interpolate_pos_encoding": True} if size else {}
    output = plain(inputs, output_hidden_states=True, **options)
    for depth, state in enumerate([output.last_hidden_state, output.hidden_states[-2]]):
        expected = state[:, 0] if kind == "vit" else state.mean((2, 3))
        np.testing.assert_allclose(ours[f"whole{depth}"], expected, atol=1e-5)


def test_a_model_with_missing_weights_is_never_filled_with_random_ones(tmp_path):
    write_transformer(tmp_path)
    config = tmp_path / "config.json"
    config.write_text(config.read_text().replace('layers": 3', 'layers": 4'))
    with pytest.raises(UserError, match="lacks the weights"):
        opened(tmp_path)


def test_a_model_that_masks_at_random_is_refused(tmp_path):
    import transformers

    config = write_transformer(tmp_path).config
    sizes = ("image_size", "patch_size", "hidden_size", "num_attention_heads", "intermediate_size")
    masking = transformers.ViTMAEConfig(**{key: getattr(config, key) for key in sizes})
    transformers.ViTMAEModel(masking).save_pretrained(tmp_path)
    with pytest.raises(UserError, match="other features at each call"):
        opened(tmp_path)


def test_without_the_extra_the_error_names_it(tmp_path, monkeypatch):
    (tmp_path / "config.json").write_text("{}")
    monkeypatch.setattr("oneshot_fl.config.weights.find_spec", lambda name: None)
    with pytest.raises(UserError, match=r"pip install .\.\[hub\]"):
        opened(tmp_path)
