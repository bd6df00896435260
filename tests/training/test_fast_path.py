import copy

import numpy as np
import pytest
import torch
from reference import CPU, our_model, plain_epoch, plain_optimizer, random_images, stock_resnet

from oneshot_fl.config.settings import StepSettings
from oneshot_fl.models.live_taps import full_weights
from oneshot_fl.training.loop import Trainer

pytestmark = pytest.mark.slow

LR = 0.0025


def flat(weights):
    return torch.cat([weights[name].flatten() for name in sorted(weights)])


def train_both(epochs, sizes, *, name="resnet18", norm="group", **step):
    settings = StepSettings(augment="crop_flip", batch_size=sizes[0], **step)
    ours, plain = our_model(model=name, norm=norm), stock_resnet(name, norm)
    plain.load_state_dict(ours.state_dict())
    ours, plain = ours.double(), plain.double()
    start = copy.deepcopy(plain.state_dict())
    trainer, images = Trainer(ours, settings, CPU), random_images(sum(sizes), double=True)
    optimizer = plain_optimizer(plain, LR, settings)
    losses = []
    for epoch in range(epochs):
        batches = images.shuffled(sizes, "crop_flip", np.random.default_rng(epoch))
        expected = plain_epoch(plain, optimizer, batches, settings.affinity, start)
        losses.append(
            (float(trainer.train_epoch(images, LR, np.random.default_rng(epoch))), expected)
        )
    return np.array(losses), full_weights(ours), plain.state_dict(), start


@pytest.mark.parametrize(("weight_decay", "epochs"), [(0, 10), (0.05, 2)])
def test_up_to_forty_steps_equal_torchvision_with_torch_sgd(weight_decay, epochs):
    losses, ours, plain, start = train_both(epochs, [4, 4, 4, 1], weight_decay=weight_decay)
    np.testing.assert_allclose(*losses.T, rtol=1e-6)  # the running loss is summed in fp32
    torch.testing.assert_close(ours, dict(plain), rtol=0, atol=1e-10)
    idle = "layer4.1.conv2.weight"
    assert torch.equal(ours[idle][:, :, 0], start[idle][:, :, 0]) == (weight_decay == 0)


@pytest.mark.parametrize(("weight_decay", "kernels"), [(0, "0"), (0, "1"), (0.05, "1")])
def test_each_fp32_step_equals_torchvisions_in_float64(weight_decay, kernels, monkeypatch):
    """From the same weights each time. Left alone, torch's own fp32 can stray 10% in six steps."""
    monkeypatch.setenv("ONESHOT_FL_CPU_KERNELS", kernels)
    settings = StepSettings(augment="crop_flip", weight_decay=weight_decay)
    ours, plain, images = our_model(), stock_resnet().double(), random_images(16)
    trainer, optimizer = Trainer(ours, settings, CPU), plain_optimizer(plain, LR, settings)
    errors = []
    for step in range(5):
        plain.load_state_dict(full_weights(ours))
        start = flat(plain.state_dict())
        ((inputs, labels),) = images.shuffled([16], "crop_flip", np.random.default_rng(step))
        expected = plain_epoch(plain, optimizer, [(inputs.double(), labels)])
        loss = trainer.train_epoch(images, LR, np.random.default_rng(step))
        assert float(loss) == pytest.approx(expected, rel=1e-5)
        exact = flat(plain.state_dict())
        found = flat(full_weights(ours))
        errors.append(float((found - exact).norm() / (exact - start).norm()))
    assert np.median(errors) < 1e-3
    assert max(errors) < 0.05  # in some steps, rounding flips a ReLU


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
    # BatchNorm over three values magnifies rounding to 1e-9, in torch alone too.
    sizes = [8, 7] if step.get("norm") == "batch" else [4, 3]
    losses, ours, plain, _ = train_both(2, sizes, **step)
    np.testing.assert_allclose(*losses.T, rtol=1e-6)
    torch.testing.assert_close(ours, dict(plain), rtol=0, atol=1e-9)
