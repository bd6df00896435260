"""`lenet` and `cnn`, against networks that are written out layer by layer."""

import pytest
import torch
from checkout import tiny
from federations import make_federation
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from oneshot_fl.config.load import parse_config
from oneshot_fl.errors import UserError
from oneshot_fl.models.networks import SmallNetwork
from oneshot_fl.models.sizes import Shape, model_size
from oneshot_fl.plan.studies import expand_studies


def written_out(name, side):
    if name == "cnn":
        return nn.Sequential(
            nn.Conv2d(3, 16, 5, padding=2), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(2),
            nn.Conv2d(16, 32, 5, padding=2), nn.BatchNorm2d(32), nn.ReLU(), nn.MaxPool2d(2),
            nn.Flatten(), nn.Linear(32 * (side // 4) ** 2, 10),
        )  # fmt: skip
    return nn.Sequential(
        nn.Conv2d(3, 6, 5), nn.ReLU(), nn.MaxPool2d(2),
        nn.Conv2d(6, 16, 5), nn.ReLU(), nn.MaxPool2d(2),
        nn.Flatten(), nn.Linear({16: 16, 27: 144, 32: 400}[side], 120), nn.ReLU(),
        nn.Linear(120, 84), nn.ReLU(), nn.Linear(84, 10),
    )  # fmt: skip


@pytest.mark.parametrize("side", [16, 27, 32])
@pytest.mark.parametrize("name", ["lenet", "cnn"])
def test_outputs_and_counted_sizes(name, side):
    torch.manual_seed(0)
    ours, plain = SmallNetwork(name, 10, side), written_out(name, side)
    plain.load_state_dict(dict(zip(plain.state_dict(), ours.state_dict().values(), strict=True)))
    images = torch.randn(4, 3, side, side)
    with FlopCounterMode(display=False) as counter:
        expected = plain(images)
    torch.testing.assert_close(ours(images), expected)
    size = model_size(Shape(name, "imagenet", 64, side, 10))
    assert size.parameters == sum(p.numel() for p in plain.parameters())
    assert 4 * 2 * size.multiply_adds == counter.get_total_flops()


def test_the_start_is_seeded_and_freezing_counts_its_layers(tmp_path):
    federation = make_federation(tmp_path, model="lenet", freeze=0.4)
    trainer, start = federation.trainer(0), federation.starting_model(0).state_dict()
    assert not federation.starting_model(1).fc.weight.equal(start["fc.weight"])
    trainer.train_epoch(federation.training_set(0), 0.1, federation.batch_order(0, 0))
    kept = {name for name, value in trainer.model.state_dict().items() if value.equal(start[name])}
    assert kept == {f"convs.{index}.0.{kind}" for index in (0, 1) for kind in ("weight", "bias")}


@pytest.mark.parametrize(
    ("method", "settings", "message"),
    [
        ("dense", {"model": "lenet"}, "lenet has none"),
        ("fusefl", {"model": "cnn"}, "looks inside a ResNet"),
        ("average", {"model": "cnn", "weights": "timm/resnet18.tv_in1k"}, "only a ResNet"),
    ],
)
def test_what_a_small_model_cannot_do_is_refused(method, settings, message):
    with pytest.raises(UserError, match=message):
        expand_studies(parse_config(tiny({"studies": {"mine": {"methods": [method]}}}, **settings)))
