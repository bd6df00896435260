import copy

import numpy as np
import pytest
import torch
from reference import CPU, our_model, plain_epoch, plain_optimizer, random_images, stock_resnet

from oneshot_fl.config.settings import StepSettings
from oneshot_fl.models.live_taps import full_weights
from oneshot_fl.training.loop import Trainer

LR = 0.0025


def train_both(epochs, sizes, *, double, name="resnet18", norm="group", **step):
    settings = StepSettings(augment="crop_flip", batch_size=sizes[0], **step)
    ours, plain = our_model(model=name, norm=norm), stock_resnet(name, norm)
    plain.load_state_dict(ours.state_dict())
    # The reference is always in float64: torch's own fp32 GroupNorm drifts further than ours.
    ours, plain = ours.double() if double else ours, plain.double()
    start = copy.deepcopy(plain.state_dict())
    trainer, images = Trainer(ours, settings, CPU), random_images(sum(sizes), double=double)
    optimizer = plain_optimizer(plain, LR, settings)
    losses = []
    for epoch in range(epochs):
        batches = images.shuffled(sizes, "crop_flip", np.random.default_rng(epoch))
        batches = ((inputs.double(), labels) for inputs, labels in batches)
        expected = plain_epoch(plain, optimizer, batches, settings.affinity, start)
        losses.append(
            (float(trainer.train_epoch(images, LR, np.random.default_rng(epoch))), expected)
        )
    return np.array(losses), full_weights(ours), plain.state_dict(), start


@pytest.mark.parametrize("weight_decay", [0, 0.05])
def test_forty_steps_equal_torchvision_with_torch_sgd(weight_decay):
    losses, ours, plain, start = train_both(
        10, [4, 4, 4, 1], double=True, weight_decay=weight_decay
    )
    np.testing.assert_allclose(*losses.T, rtol=1e-6)  # the running loss is summed in fp32
    torch.testing.assert_close(ours, dict(plain), rtol=0, atol=1e-10)
    idle = "layer4.1.conv2.weight"
    assert torch.equal(ours[idle][:, :, 0], start[idle][:, :, 0]) == (weight_decay == 0)


@pytest.mark.parametrize("weight_decay", [0, 0.05])
def test_fp32_steps_equal_torchvision_to_float_tolerance(weight_decay):
    losses, ours, plain, start = train_both(3, [16, 16], double=False, weight_decay=weight_decay)
    np.testing.assert_allclose(*losses.T, rtol=2e-3)
    error = sum((ours[name] - plain[name]).square().sum() for name in plain).sqrt()
    travelled = sum((start[name] - plain[name]).square().sum() for name in plain).sqrt()
    assert error < 0.1 * travelled


@pytest.mark.parametrize(
    "step",
    [
        {"layer_lr_decay": 0.9},
        {"weight_decay": 0.01, "layer_weight_decay": 0.9},
        {"freeze": 0.25},
        {"affinity": 1},
        {"affinity": 5, "momentum": 0.9, "weight_decay": 0.1, "layer_lr_decay": 0.8},
        {"norm": "batch", "momentum": 0.9},
        {"name": "resnet50", "weight_decay": 0.01},
    ],
    ids=str,
)
def test_each_regularizer_equals_the_plain_calculation(step):
    losses, ours, plain, _ = train_both(2, [4, 3], double=True, **step)
    np.testing.assert_allclose(*losses.T, rtol=1e-6)
    torch.testing.assert_close(ours, dict(plain), rtol=0, atol=1e-9)
