"""Stand-ins for checkpoints as their makers save them, with the names of their own code."""

import argparse
import copy
import io
import json
import pickle
import re
import tarfile
import zipfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from checkout import tiny
from pipeline import run_plan
from torch import nn
from torchvision.models.resnet import BasicBlock, Bottleneck

from oneshot_fl.config.load import parse_config
from oneshot_fl.config.settings import ModelSettings
from oneshot_fl.errors import UserError
from oneshot_fl.models.build import build_model
from oneshot_fl.models.fetch import describe_weights, fetch, stored_form
from oneshot_fl.plan.plan import Plan
from oneshot_fl.store.results import Result

WIDTH = 4
IMAGES = torch.randn(2, 3, 64, 64, generator=torch.Generator().manual_seed(0))


def trained(model, seed):
    """With norms that differ from each other, so that a mix-up shows."""
    torch.manual_seed(seed)
    for norm in model.modules():
        if isinstance(norm, nn.BatchNorm2d):
            for values in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
                values.data.uniform_(0.5, 1)
        elif isinstance(norm, nn.Conv2d):
            nn.init.kaiming_normal_(norm.weight)
    return model.eval()


def narrow_resnet(seed, block=BasicBlock, depths=(2, 2, 2, 2)):
    """torchvision's blocks and order of children, at a width that it does not offer."""
    model, inputs = nn.Sequential(), WIDTH
    stem = nn.Conv2d(3, WIDTH, 7, 2, 3, bias=False), nn.BatchNorm2d(WIDTH), nn.ReLU()
    for name, module in zip(("conv1", "bn1", "relu"), stem, strict=True):
        model.add_module(name, module)
    model.add_module("maxpool", nn.MaxPool2d(3, 2, 1))
    for group, depth in enumerate(depths):
        channels, stride = WIDTH * 2**group, 2 if group else 1
        outputs, shortcut = channels * block.expansion, None
        if inputs != outputs:
            projection = nn.Conv2d(inputs, outputs, 1, stride, bias=False)
            shortcut = nn.Sequential(projection, nn.BatchNorm2d(outputs))
        rest = [block(outputs, channels) for _ in range(depth - 1)]
        blocks = nn.Sequential(block(inputs, channels, stride, shortcut), *rest)
        model.add_module(f"layer{group + 1}", blocks)
        inputs = outputs
    return trained(model, seed)


MODEL, OTHER_MODEL = narrow_resnet(0), narrow_resnet(1)
OURS, OTHER = MODEL.state_dict(), OTHER_MODEL.state_dict()
BODY = nn.Sequential(*MODEL.children()).state_dict()
HEAD = {"0.weight": torch.ones(8, 32), "1.running_var": torch.ones(8)}
OPTIMIZER = {"state": {0: {"momentum_buffer": torch.ones(3)}}, "param_groups": [{"lr": 0.1}]}


def under(**parts):
    """`a__b=weights` puts `a.b.` before each name."""
    return {f"{k.replace('__', '.')}.{n}": v for k, part in parts.items() for n, v in part.items()}


def renamed(weights, *pairs):
    for pattern, replacement in pairs:
        weights = {re.sub(pattern, replacement, name): value for name, value in weights.items()}
    return weights


def as_detectron2(weights):
    return renamed(
        {name: value for name, value in weights.items() if "num_batches" not in name},
        (r"^(?!layer)", "stem."),
        (r"layer(\d)", lambda m: f"res{int(m[1]) + 1}"),
        (r"bn(\d)", r"conv\1.norm"),
        (r"downsample\.0", "shortcut"),
        (r"downsample\.1", "shortcut.norm"),
    )


def as_pytorchcv(weights):
    return renamed(
        weights,
        (r"^(conv|bn)1", r"features.init_block.conv.\1"),
        (r"\.(conv|bn)(\d)", r".body.conv\2.\1"),
        (r"^layer(\d)\.(\d)", lambda m: f"features.stage{m[1]}.unit{int(m[2]) + 1}"),
        (r"downsample\.0", "identity_conv.conv"),
        (r"downsample\.1", "identity_conv.bn"),
    )


class AttributeDict(dict):
    pass


DINO = {"student": under(module__backbone=OTHER), "teacher": under(backbone=OURS, head=HEAD)}
PUBLISHED = {
    "MoCo": {
        "epoch": 200,
        "state_dict": under(module__encoder_k=OTHER, module__encoder_q=OURS | under(fc=HEAD))
        | {"module.queue": torch.zeros(8, 4)},
    },
    "MoCo v3": {"state_dict": under(module__base_encoder=OURS, module__momentum_encoder=OTHER)},
    "SimSiam": {"state_dict": under(module__encoder=OURS, module__predictor=HEAD)},
    "SwAV": under(module=OURS, module__projection_head=HEAD, module__prototypes=HEAD),
    "DINO": DINO | {"args": argparse.Namespace(lr=1), "dino_loss": {"center": torch.ones(8)}},
    "BYOL": under(net=OURS, online_encoder__net=OURS, target_encoder__net=OTHER),
    "solo-learn": {"state_dict": under(backbone=OURS, momentum_backbone=OTHER, projector=HEAD)},
    "VISSL": {
        "classy_state_dict": {"base_model": {"model": {"trunk": under(_feature_blocks=OURS)}}}
    },
    "Lightning": {
        "state_dict": under(model=OURS),
        "optimizer_states": [OPTIMIZER],
        "hyper_parameters": AttributeDict(folder=Path("data"), counts=defaultdict(int, a=1)),
        "best": np.float64(0.9),
        "history": np.arange(3),
    },
    "compiled inside DDP": under(module___orig_mod=OURS),
    "compiled blocks": renamed(OURS, (r"^(layer\d)", r"\1._orig_mod")),
    "mmengine": {
        "meta": {"cfg": "backbone=dict(type='ResNet', style='pytorch')"},
        "state_dict": under(backbone=OURS, head=HEAD),
        "ema_state_dict": under(module__backbone=OTHER),
    },
    "timm": {"state_dict": OURS, "state_dict_ema": OTHER, "args": argparse.Namespace()},
    "only an average": torch.optim.swa_utils.AveragedModel(MODEL).state_dict(),
    "robustness": {"model": under(module__model=OURS, module__attacker__model=OURS)},
    "a detector": under(backbone__body=OURS, backbone__fpn=HEAD, rpn=HEAD),
    "fastai": {"model": under(**{"0": BODY, "1": HEAD}), "opt": OPTIMIZER},
    "Sequential": BODY,
    "pytorch-cifar": {"net": renamed(OURS, ("downsample", "shortcut")) | under(linear=HEAD)},
    "pytorchcv": as_pytorchcv(OURS) | under(output=HEAD),
    "a whole model": MODEL,
    "a pair": (OURS, OPTIMIZER),
}


def saved(folder, content, **options):
    torch.save(content, folder / "w.pth.tar", **options)
    return str(folder / "w.pth.tar")


def features(source, model="resnet18", say=print):
    settings = ModelSettings(model=model, width=WIDTH, norm="batch", weights="given")
    built = build_model(settings, 1, 64, np.random.default_rng(0), fetch(source, model, say))
    return built.eval().group_outputs(IMAGES)[-1]


def assert_same(found, expected):
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4 * expected.abs().max().item())


@pytest.mark.parametrize("maker", PUBLISHED)
def test_a_published_checkpoint_gives_its_networks_features(tmp_path, maker):
    assert_same(features(saved(tmp_path, PUBLISHED[maker])), MODEL(IMAGES))


def test_an_old_file_with_its_arguments(tmp_path):
    source = saved(tmp_path, PUBLISHED["timm"], _use_new_zipfile_serialization=False)
    assert_same(features(source), MODEL(IMAGES))


@pytest.mark.parametrize(
    ("model", "kind", "depths"),
    [("resnet18", "basic", [2, 2, 2, 2]), ("resnet50", "bottleneck", [3, 4, 6, 3])],
)
def test_a_resnet_of_transformers(tmp_path, model, kind, depths):
    transformers = pytest.importorskip("transformers")
    sizes = [WIDTH * (4 if kind == "bottleneck" else 1) * 2**group for group in range(4)]
    config = transformers.ResNetConfig(
        embedding_size=WIDTH, hidden_sizes=sizes, depths=depths, layer_type=kind
    )
    theirs = trained(transformers.ResNetForImageClassification(config), 0)
    theirs.save_pretrained(tmp_path)
    source = str(tmp_path / "model.safetensors")
    assert_same(features(source, model), theirs.resnet(IMAGES).last_hidden_state)
    (tmp_path / "config.json").write_text(json.dumps({"downsample_in_bottleneck": True}))
    with pytest.raises(UserError, match="downsample_in_bottleneck: True"):
        fetch(source, model)


def test_the_log_says_what_was_matched_and_dropped(tmp_path, capsys):
    source, said = saved(tmp_path, PUBLISHED["MoCo"]), []
    fetch(source, "resnet18", said.append)
    account = [
        "Matched 122 tensors under `state_dict.encoder_q`, named as in torchvision.",
        "Dropped 121: state_dict.encoder_k (120), state_dict.queue (1).",
    ]
    assert " ".join(account) in capsys.readouterr().out
    assert f"set `weights` to `{source}#state_dict.encoder_k`" in said[0]
    fits = "They fit `model: resnet18`, `stem: imagenet` and `width: 4`, with any `norm`."
    assert describe_weights(Path(source)) == [account[0], fits, account[1], f"Warning: {said[0]}"]


def test_two_networks_with_no_rule_need_a_choice(tmp_path):
    (folder := tmp_path / "run#1").mkdir()
    source = saved(folder, DINO)
    with pytest.raises(UserError, match=r"#student\.backbone` or .*#teacher\.backbone`"):
        fetch(source, "resnet18")
    assert_same(features(f"{source}#teacher"), MODEL(IMAGES))
    assert_same(features(f"{source}#student.module.backbone"), OTHER_MODEL(IMAGES))
    for choice in ("backbone", "teach"):
        with pytest.raises(UserError, match="does not name one network"):
            fetch(f"{source}#{choice}", "resnet18")


@pytest.mark.parametrize(("places", "choice"), [("a", ""), ("a", "#a"), ("ab", "")])
def test_a_tensor_with_nan_is_named(tmp_path, places, choice):
    nan = torch.full_like(OURS["bn1.bias"], torch.nan)
    source = saved(tmp_path, {place: OURS | {"bn1.bias": nan.clone()} for place in places})
    with pytest.raises(UserError, match=r"NaN or infinite values in bn1\.bias"):
        fetch(f"{source}{choice}", "resnet18")


def test_each_network_of_a_file_has_results_of_its_own(tmp_path):
    source = saved(tmp_path, DINO)
    study = {"methods": ["ridge_head"], "vary": {"weights": [f"{source}#{key}" for key in DINO]}}
    top = {"results_dir": tmp_path, "studies": {"mine": study}}
    plan = Plan(parse_config(tiny(top, model="resnet18", width=WIDTH, image_size=32)))
    rows = run_plan(plan, skipped_rules=["prepare_dataset"]).studies["mine"].rows
    assert rows[0].job.result != rows[1].job.result
    for row, expected in zip(rows, (OTHER, OURS), strict=True):
        stored = Result(row.weights.result)
        np.testing.assert_array_equal(stored["conv1.weight"], expected["conv1.weight"])
        assert "Matched 120 tensors under" in stored.info["account"][0]


def test_a_network_that_may_stride_elsewhere_needs_the_users_word(tmp_path):
    deep = narrow_resnet(0, Bottleneck, (3, 4, 6, 3))
    weights = deep.state_dict()
    for content in (
        {"model": under(backbone__bottom_up=as_detectron2(weights))},
        as_pytorchcv(weights),
        {"meta": {"config": "dict(style='caffe')"}, "state_dict": under(backbone=weights)},
    ):
        source, said = saved(tmp_path, content), []
        with pytest.raises(UserError, match=r"stride in its first 1×1.*#as_torchvision"):
            fetch(source, "resnet50")
        assert_same(features(f"{source}#as_torchvision", "resnet50", said.append), deep(IMAGES))
        assert "stride" in said[0]


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        (OURS | {"layer1.0.se.fc1.weight": torch.ones(1)}, "have an extra layer1.0.se.fc1.weight"),
        (BODY | {"3.filter": torch.ones(1)}, "have an extra 3.filter"),
        (narrow_resnet(0, depths=(1, 1, 1, 1)).state_dict(), "They fit `model: resnet10`"),
        (narrow_resnet(0, depths=(3, 4, 6, 3)).state_dict(), "fit no built-in model"),
        ({"blocks.0.attn.qkv.weight": torch.ones(1)}, "not a ResNet's"),
    ],
    ids=["squeeze and excitation", "blur pooling", "resnet10", "resnet34", "a transformer"],
)
def test_another_network_is_never_cut_to_fit(tmp_path, weights, message):
    with pytest.raises(UserError, match=re.escape(message)):
        features(saved(tmp_path, under(encoder=weights)))


def test_a_plain_file_is_stored_whole_and_in_silence(tmp_path, capsys):
    whole = OURS | under(fc=HEAD, neck=nn.BatchNorm1d(2).state_dict())
    source = saved(tmp_path, {"model": under(module=whole), "epoch": 1})
    stored, _ = stored_form(source, fetch(source, "resnet18"))
    np.testing.assert_equal(stored, {name: value.numpy() for name, value in whole.items()})
    assert not capsys.readouterr().out


class Writes:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_what_lies_beside_the_weights_is_never_run(tmp_path):
    content = {"state_dict": copy.copy(OURS), "hook": Writes(tmp_path / "ran")}
    content["itself"] = content
    assert_same(features(saved(tmp_path, content)), MODEL(IMAGES))
    assert not (tmp_path / "ran").exists()


def written(write):
    write(buffer := io.BytesIO())
    return buffer.getvalue()


def zipped(name):
    def write(buffer):
        with zipfile.ZipFile(buffer, "w") as archive:
            archive.writestr(name, "")

    return written(write)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 4\n", "git lfs pull"),
        (b"/annex/objects/SHA256E-s4--00.pth\n", "git annex get"),
        (b"\n<!DOCTYPE html><title>Virus scan warning</title>", "a web page"),
        (b'<?xml version="1.0"?><Error><Code>AccessDenied</Code></Error>', "an XML message"),
        (b'{"metadata": {}, "weight_map": {}}', "split over several files"),
        (b"Entry not found", "is text"),
        (b"", "is empty"),
        (b"\x89HDF\r\n\x1a\n\0\0", "HDF5"),
        (tarfile.TarInfo("w.pth").tobuf() + bytes(1024), "an archive"),
        (zipped("w.pth"), "a zip archive"),
        (zipped("model/constants.pkl"), "TorchScript"),
        (pickle.dumps({"model": {"res2_0_branch2a_w": np.ones(1)}}), "a plain pickle"),
        (written(lambda buffer: torch.save(OURS, buffer))[:-99], "is damaged"),
        (safetensors.torch.save(dict(OURS))[:-99], "is damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_another_kind_of_file_is_named(tmp_path, content, message):
    (tmp_path / "w.safetensors").write_bytes(content)
    with pytest.raises(UserError, match=message):
        describe_weights(tmp_path / "w.safetensors")
