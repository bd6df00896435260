"""`from_weights` against the networks, transforms and LoRA of transformers, timm and peft."""

import copy
import json

import numpy as np
import pytest
import torch
from backbones import write_resnet, write_text_encoder, write_timm, write_transformer
from PIL import Image
from reference import CPU

from oneshot_fl.config.settings import ModelSettings
from oneshot_fl.errors import UserError
from oneshot_fl.models import hub_backbones
from oneshot_fl.models.backbones import Backbone
from oneshot_fl.models.build import starting_model
from oneshot_fl.models.finetuning import lora_targets, restored
from oneshot_fl.sites.setup import fetch_backbone
from oneshot_fl.store.results import Result, save_result

PIXELS = np.random.default_rng(0).integers(64, 192, (3, 16, 16, 3), np.uint8)
IMAGES = torch.from_numpy(PIXELS).permute(0, 3, 1, 2) / 255


def client(source, shape=(3, 16, 16), size=None, model="from_weights", **settings):
    stored = source.with_name("fetched")
    save_result(stored, *fetch_backbone(str(source), "resnet18"))
    settings = ModelSettings(model=model, weights=str(source), norm="frozen_batch", **settings)
    return starting_model(settings, 5, shape, np.random.default_rng(0), Result(stored), size).eval()


@pytest.mark.parametrize(
    ("name", "arguments"),
    [("test_vit", {"img_size": 32, "depth": 3}), ("test_resnet", {})],
)
@torch.no_grad()
def test_features_are_timms_for_clients_and_heads(tmp_path, name, arguments):
    import timm

    plain = write_timm(folder := tmp_path / "model", name, **arguments)
    config = timm.data.resolve_model_data_config(plain) | {"input_size": (3, 32, 32), "crop_pct": 1}
    transform = timm.data.create_transform(**config | {"interpolation": "bicubic"})
    inputs = torch.stack([transform(Image.fromarray(image)) for image in PIXELS])
    expected = plain.forward_head(plain.forward_features(inputs), pre_logits=True)
    weights, info = hub_backbones.fetch(str(folder))
    head = Backbone(hub_backbones.describe(info, 32), weights, CPU)
    np.testing.assert_allclose(head(PIXELS)["whole0"], expected, atol=1e-5)
    # Pillow rounds the enlarged pixels to whole numbers.
    ours = client(folder, size=32).with_features(IMAGES)[1]
    assert (ours - expected).norm() < 0.02 * expected.norm()


@torch.no_grad()
def test_features_are_transformers(tmp_path):
    plain, images = write_transformer(tmp_path / "vit"), torch.rand(2, 3, 24, 24)
    inputs = (images - torch.tensor([0.1, 0.2, 0.3])[:, None, None]) / 0.5
    ours = client(tmp_path / "vit", (3, 24, 24)).with_features(images)[1]
    torch.testing.assert_close(ours, plain(inputs).last_hidden_state[:, 0])


@torch.no_grad()
def test_a_text_gives_the_mean_of_its_own_tokens_however_it_is_padded(tmp_path):
    from tokenizers import Tokenizer

    plain = write_text_encoder(folder := tmp_path / "bert")
    rules = hub_backbones.fetch(str(folder))[0][hub_backbones.TOKENIZER]
    ids = Tokenizer.from_buffer(rules.tobytes()).encode("A c").ids
    assert ids == [2, 5, 7, 3]
    model = client(folder, (6,))
    ours = model.with_features(torch.tensor([[*ids, -1, -1], [2, 5, 5, 5, 5, 3]]))[1]
    torch.testing.assert_close(ours[0], plain(torch.tensor([ids])).last_hidden_state[0].mean(0))
    assert not any("word_embeddings" in name or "pooler" in name for name in model.trained_state())


@pytest.mark.parametrize("kind", ["vit", "resnet18"])
@torch.no_grad()
def test_a_merged_lora_is_pefts(tmp_path, kind):
    import peft

    if kind == "vit":
        write_transformer(source := tmp_path / "vit")
    else:
        write_resnet(source := tmp_path / "start.safetensors")
    shape = {"model": "from_weights" if kind == "vit" else kind}
    ours, plain = client(source, **shape, finetune="lora", lora_rank=2), client(source, **shape)
    start, sent = copy.deepcopy(ours), ours.trained_state()
    assert {name for name in sent if ".lora_" not in name} == {"fc.weight", "fc.bias"}
    for value in sent.values():
        value.normal_(0, 0.1)

    config = peft.LoraConfig(r=2, lora_alpha=2, target_modules=lora_targets(plain))
    theirs = peft.get_peft_model(plain, config)
    assert not theirs.base_model.model.load_state_dict(sent, strict=False).unexpected_keys
    whole = restored(start, {name: value.numpy() for name, value in sent.items()}).eval()
    torch.testing.assert_close(whole.state_dict(), theirs.merge_and_unload().state_dict())
    torch.testing.assert_close(whole(IMAGES), ours(IMAGES), atol=1e-3, rtol=1e-3)


def test_models_that_cannot_serve_are_refused(tmp_path):
    write_text_encoder(text := tmp_path / "bert")
    write_transformer(images := tmp_path / "vit")
    with pytest.raises(UserError, match="a model of text, but the dataset holds images"):
        client(text)
    with pytest.raises(UserError, match="a model of images, but the dataset holds text"):
        client(images, (6,))
    for file in text.glob("tok*"):
        file.unlink()
    with pytest.raises(UserError, match="tokenizer"):
        client(text, (6,))
    (images / "model.safetensors").rename(images / "pytorch_model.bin")
    with pytest.raises(UserError, match="pickled weights are not opened"):
        client(images)
    (images / "config.json").write_text(json.dumps({"auto_map": {"AutoModel": "own.Model"}}))
    with pytest.raises(UserError, match="needs remote code"):
        client(images)


def test_a_config_does_not_choose_the_code_of_attention(tmp_path):
    write_transformer(folder := tmp_path / "vit")
    expected, choice = client(folder)(IMAGES), {"attn_implementation": "its_own"}
    config = folder / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | choice))
    assert torch.equal(client(folder)(IMAGES), expected)
    weights, info = hub_backbones.fetch(str(folder))
    info["transformers"]["architecture"] |= choice  # as in a site's file
    tensors = {name: torch.from_numpy(value) for name, value in weights.items()}
    assert hub_backbones.check_runs(hub_backbones.build(hub_backbones.describe(info, 0), tensors))


def test_the_fetched_revision_is_recorded(tmp_path, monkeypatch):
    write_transformer(snapshot := tmp_path / "0123abcd")
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda *_, **__: str(snapshot))
    assert hub_backbones.fetch("someone/model")[1]["revision"] == "0123abcd"
