"""Soups, and the losses for absent classes, against plain autograd."""

import copy

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from federations import make_federation, run_interrupted
from reference import CPU, our_model, random_images
from torch.func import functional_call

from oneshot_fl.config.settings import OneShotSettings, StepSettings
from oneshot_fl.models.live_taps import full_weights
from oneshot_fl.store.resume import Resume
from oneshot_fl.training.client import client_loss, train_alone
from oneshot_fl.training.soup import SoupTrainer

LR, SIZES = 0.01, [4, 4]


def mixed(pool, shares):
    return {k: sum(s * model[k] for s, model in zip(shares, pool, strict=True)) for k in pool[0]}


def distance(one, other):
    return torch.cat([(one[name] - other[name]).flatten() for name in one]).norm()


def plain_soup(model, images, soup, epochs_each, decay):
    pool = [{name: value.detach() for name, value in model.named_parameters()}]
    for index in range(soup.soup_members):
        member = mixed(pool, [1 / len(pool)] * len(pool))
        for epoch in range(index * epochs_each, (index + 1) * epochs_each):
            order = np.random.default_rng(epoch)
            draws = order.spawn(1)[0].random((len(images), len(pool) + 1))
            for draw, (inputs, labels) in zip(
                draws, images.shuffled(SIZES, "none", order), strict=False
            ):
                member = {name: value.detach().requires_grad_() for name, value in member.items()}
                mix = mixed([*pool, member], draw / draw.sum())
                loss = F.cross_entropy(functional_call(model, mix, inputs), labels)
                loss += decay / 2 * sum(value.square().sum() for value in mix.values())
                loss += soup.soup_affinity * distance(member, pool[0])
                loss -= soup.soup_diversity * sum(distance(member, m) for m in pool) / len(pool)
                loss.backward()
                member = {
                    name: (value - LR * value.grad).detach() for name, value in member.items()
                }
        pool.append(member)
    return mixed(pool, [1 / len(pool)] * len(pool))


@pytest.mark.parametrize("decay", [0, 0.1])
def test_a_soup_is_the_papers_loss_through_autograd(decay):
    soup = OneShotSettings(soup_members=3, soup_affinity=2, soup_diversity=1.5)
    model, images = our_model(model="resnet10", width=8).double(), random_images(8, double=True)
    expected = plain_soup(copy.deepcopy(model), images, soup, 2, decay)
    step = StepSettings(augment="none", batch_size=4, weight_decay=decay)
    trainer = SoupTrainer(model, step, CPU, F.cross_entropy, soup, epochs=6)
    for epoch in range(6):
        trainer.train_epoch(images, LR, np.random.default_rng(epoch))
    torch.testing.assert_close(full_weights(model), expected, rtol=0, atol=1e-9)


def test_a_soup_stopped_again_and_again_ends_bit_identical(tmp_path):
    federation = make_federation(tmp_path, epochs=4, soup_members=2)

    def run(resume):
        return train_alone(federation, 1, resume, lambda *_: None)

    np.testing.assert_equal(run_interrupted(run, tmp_path / "state", 3), run(Resume()))


@pytest.mark.parametrize(("softmax", "prior"), [("present", [1, 1]), ("balanced", [0.75, 0.25])])
def test_an_absent_class_gets_no_gradient(softmax, prior):
    labels = torch.tensor([0, 0, 0, 2])
    logits = torch.randn(4, 4, generator=torch.Generator().manual_seed(0), requires_grad=True)
    loss = client_loss(softmax, labels, 4)(logits, labels)
    odds = logits[:, [0, 2]].exp() * torch.tensor(prior)
    torch.testing.assert_close(loss, -(odds[range(4), [0, 0, 0, 1]] / odds.sum(1)).log().mean())
    loss.backward()
    assert not logits.grad[:, [1, 3]].any()
    assert logits.grad[:, [0, 2]].all()


@pytest.mark.parametrize("softmax", ["all", "present"])
def test_a_client_leaves_the_rows_of_absent_classes_alone(tmp_path, softmax):
    federation, saved = make_federation(tmp_path, sizes=(5,), softmax=softmax), {}
    train_alone(federation, 0, Resume(), saved.__setitem__)
    absent = np.setdiff1d(range(10), federation.training_set(0).labels)
    start = federation.starting_model(0).fc.weight[absent]
    assert torch.equal(saved["final"]["fc.weight"][absent], start) == (softmax == "present")
