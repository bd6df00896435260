"""FedOV and FAFI against calculations by hand."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from reference import CPU
from torch import nn

from oneshot_fl.data.images import Images
from oneshot_fl.methods import fedov
from oneshot_fl.methods.fafi import fused_features
from oneshot_fl.methods.fafi.alignment import AlignmentLoss, hue_turned, random_views
from oneshot_fl.methods.fedov import open_set
from oneshot_fl.methods.fedov.open_set import OpenSetLoss
from oneshot_fl.methods.shared.boxes import enlarged, random_boxes
from oneshot_fl.models.networks import Network


class Pixel(Network):
    """Its features are the colour of an image's first pixel, times `gain`."""

    def __init__(self, weight, gain=(1, 1, 1)):
        super().__init__()
        self.fc, self.gain = nn.Linear(3, len(weight)), nn.Parameter(torch.tensor(gain).float())
        self.fc.weight.data, self.fc.bias.data = weight.float(), torch.zeros(len(weight))

    def forward(self, images):
        return self.fc(self.gain * images[:, :, 0, 0])


def client_with(model):
    samples = Images(np.zeros((1, 1, 1, 3), np.uint8), np.zeros(1, int), "half", CPU)
    return SimpleNamespace(model=model, loss=F.cross_entropy, samples=samples, device=CPU)


def pixels(*colours):
    return torch.tensor(colours).float()[:, :, None, None]


def surprise(logits, target):
    return math.log(sum(map(math.exp, logits))) - logits[target]


def test_fedovs_loss_by_hand():
    """The logits are the pixel, so each attack step raises both classes and lowers "unknown"."""
    loss = OpenSetLoss(client_with(Pixel(torch.eye(3))), 5, 0.002, mixup=0.5)
    real, fake = [(2, 0, 1), (0, 1, -1), (1, 1, 0)], [(0, 0, 1), (1, 0, 0), (0, 2, 1)]
    labels, partners, moved = (0, 1, 0), (1, 1, 0), 5 * 0.002 * 2  # `half` doubles a step
    expected = 0
    for logits, label, (a, b, unknown) in zip(real, labels, fake, strict=True):
        expected += surprise(logits, label) + surprise((logits[1 - label], logits[2]), 1)
        expected += surprise((a, b, unknown), 2)
        expected += surprise((a + moved, b + moved, unknown - moved), 2)
    expected = expected / 3 + 0.5 * surprise((0.5, 0.75, -0.5), 2)  # only the first pair differs
    labels, partners = torch.tensor(labels), torch.tensor(partners)
    found = loss.given(pixels(*real), labels, pixels(*fake), partners, 0.25)
    assert found.item() == pytest.approx(expected, rel=1e-6)
    assert loss.model.training and loss.model.gain.grad is None


def test_fedovs_vote_heeds_the_client_that_knows():
    chances = np.array([[[0.09, 0.01, 0.9]], [[0.09, 0.01, 0.9]], [[0.3, 0.6, 0.1]]])
    np.testing.assert_allclose(np.exp(fedov.log_votes(np.log(chances) + 7)), [[0.48, 0.62]])
    assert fedov.log_votes(np.array([[[0, 1, 2000]]], np.float32)).argmax() == 1


@pytest.mark.parametrize("side", [16, 17])
def test_each_way_to_destroy_an_image_does_what_it_says(side):
    torch.manual_seed(0)
    image, half = torch.arange(1.0, 1 + side**2).view(side, side), side // 2
    images = image.expand(100, 3, side, side)

    allowed = [image.roll(-half, axis) for axis in (0, 1)]
    for a, b, axis in np.ndindex(half, half, 2):
        if abs(a - b) >= half / 2:
            allowed.append(image.clone())
            allowed[-1].narrow(axis, a, half).copy_(image.narrow(axis, b, half))
    assert all((torch.stack(allowed) == x[0]).all((1, 2)).any() for x in open_set.shifted(images))

    allowed = []
    for top, turns in np.ndindex(half, 3):
        allowed.append(image.clone())
        for left in (0, half):
            square = np.s_[top : top + half, left : left + half]
            allowed[-1][square] = image[square].rot90(turns + 1)
    assert all((torch.stack(allowed) == x[0]).all((1, 2)).any() for x in open_set.rotated(images))

    erased = (open_set.erased(images, torch.zeros(1, 3, 1, 1)) == 0).float().mean((1, 2, 3))
    assert erased.mean() == pytest.approx(0.41, abs=0.03)

    dots = F.pad(torch.ones(500, 3, 1, 1), [half, side - half - 1] * 2)
    lit = open_set.blurred(dots)[:, 0] > 0
    windows = {(int(each.any(1).sum()), int(each.any(0).sum())) for each in lit}
    wanted = {(far, near) for far in (3, 5, 7, 9) for near in (1, 3, 5)}
    assert windows == wanted | {pair[::-1] for pair in wanted}

    assert (open_set.destroyed(images, torch.zeros(1, 3, 1, 1)) != images).any((1, 2, 3)).all()


def test_a_box_lies_in_its_image_and_is_enlarged_as_by_interpolation():
    torch.manual_seed(0)
    images = torch.rand(200, 3, 8, 8)
    centres, halves = random_boxes(images, (0.1, 0.33), 4 / 3)
    assert (centres.abs() + halves <= 1).all()
    assert 0.1 <= halves.prod(3).min() < 0.12 < 0.31 < halves.prod(3).max() <= 0.33
    corner = enlarged(images, torch.tensor([0.5, -0.5]).expand(200, 1, 1, 2), torch.tensor(0.5))
    expected = F.interpolate(images, scale_factor=2, mode="bilinear")[:, :, :8, 8:]
    torch.testing.assert_close(corner, expected)


def test_views_are_images_that_differ_and_a_third_of_a_turn_makes_red_green():
    torch.manual_seed(0)
    ramp = torch.linspace(0, 1, 8) * torch.tensor([0.9, 0.5, 0.2])[:, None, None]
    views = random_views(ramp.expand(1000, 3, 8, 8))
    assert views.min() >= 0 and views.max() <= 1
    assert (views[:, 0] == views[:, 2]).all((1, 2)).float().mean() == pytest.approx(0.2, abs=0.04)
    mirrored = views[..., 0].sum((1, 2)) > views[..., -1].sum((1, 2))
    assert mirrored.float().mean() == pytest.approx(0.5, abs=0.05)
    turned = hue_turned(pixels((1, 0, 0)), torch.tensor(2 * math.pi / 3))
    torch.testing.assert_close(turned, pixels((0, 1, 0)))


def fafi_case(clip):
    model = Pixel(torch.eye(3)[:2])
    loss = AlignmentLoss(client_with(model), temperature=0.5, clip=clip)
    assert model.fc.weight.std().item() == pytest.approx(1)
    model.fc.weight.data = torch.tensor([[1.0, 0, 0], [1, 2, 0]])
    views = pixels((2, 0, 0), (0, 5, 0), (3, 4, 0), (0, 0, 7))
    return model, loss.of_views(views, torch.tensor([0, 1, 0, 1]))


def test_fafis_loss_by_hand():
    """The unit features are (1, 0, 0), (0, 1, 0), (0.6, 0.8, 0) and (0, 0, 1)."""
    to_prototypes = [((1, 1), 0), ((0, 2), 1), ((0.6, 2.2), 0), ((0, 0), 1)]
    to_other_views = [((0, 1.2, 0), 1), ((0, 1.6, 0), 2), ((1.2, 1.6, 0), 0), ((0, 0, 0), 1)]
    among_prototypes = [((1, 1), 0), ((1, 5), 1)]
    terms = (to_prototypes, to_prototypes, to_other_views, among_prototypes)
    expected = sum(np.mean([surprise(*case) for case in term]) for term in terms)
    assert fafi_case(clip=0)[1].item() == fafi_case(clip=1)[1].item() == pytest.approx(expected)


@pytest.mark.parametrize("length", [0.1, 100])
def test_fafis_gradient_is_clipped_as_torch_does_it(length):
    (plain, plain_loss), (clipped, clipped_loss) = fafi_case(0), fafi_case(length)
    (plain_loss + clipped_loss).backward()
    assert 0.1 < nn.utils.clip_grad_norm_(plain.parameters(), length) < 100
    torch.testing.assert_close(clipped.gain.grad, plain.gain.grad)
    torch.testing.assert_close(clipped.fc.weight.grad, plain.fc.weight.grad)


def test_fafis_server_by_hand():
    """Features (12, 0, 0) and (0, 16/3, 0), by shares of 1/4 and 3/4, sum to (3, 4, 0)."""
    first = Pixel(torch.tensor([[2, 0, 0], [0, 0, 2]]), gain=(12, 0, 0))
    second = Pixel(torch.tensor([[0, 0, 0], [0, 4, 0]]), gain=(0, 16 / 3, 0))
    scores = fused_features([first, second], {"samples": torch.tensor([10, 30])})(pixels((1, 1, 1)))
    torch.testing.assert_close(scores, torch.tensor([[0.6, 1.6]]))
