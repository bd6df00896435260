import copy

import numpy as np
import pytest
import torch
from federations import make_federation
from reference import CPU, our_model, random_images, resnet18_depth

from oneshot_fl.config.settings import StepSettings
from oneshot_fl.models.live_taps import full_weights
from oneshot_fl.store.resume import Resume
from oneshot_fl.training.client import train_alone
from oneshot_fl.training.loop import Trainer, batch_sizes
from oneshot_fl.training.optimizers import scheduled


@pytest.mark.parametrize(("schedule", "end"), [("cosine", 0.001), ("cosine_to_zero", 0)])
def test_the_schedule_equals_torchs_cosine(schedule, end):
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=0.0025)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 50, eta_min=end)
    for epoch in range(50):
        assert scheduled(0.0025, schedule, epoch, 50) == pytest.approx(scheduler.get_last_lr()[0])
        optimizer.step()
        scheduler.step()


def test_no_sample_is_dropped():
    assert batch_sizes(33, 16, batch_statistics=False) == [16, 16, 1]
    assert batch_sizes(33, 16, batch_statistics=True) == [16, 17]
    assert batch_sizes(5, 16, batch_statistics=True) == [5]


@pytest.mark.parametrize("norm", ["group", "batch"])
@pytest.mark.parametrize("samples", [1, 5, 17])
def test_tiny_clients_and_last_batches_of_one_learn(norm, samples):
    trainer = Trainer(
        our_model(model="resnet10", width=16, norm=norm), StepSettings(augment="none"), CPU
    )
    images = random_images(samples)
    losses = [
        float(trainer.train_epoch(images, 0.005, np.random.default_rng(e))) for e in range(25)
    ]
    assert losses[-1] < 0.6 * losses[0]


def test_frozen_layers_do_not_move_and_the_rest_do():
    model = our_model(width=8, norm="batch")
    start = copy.deepcopy(model.state_dict())
    settings = StepSettings(freeze=0.25, weight_decay=0.1, momentum=0.9, affinity=1)
    Trainer(model, settings, CPU).train_epoch(random_images(32), 0.01, np.random.default_rng(0))
    for name, value in full_weights(model).items():
        assert torch.equal(value, start[name]) == (resnet18_depth(name) < 4), name


def test_frozen_batch_keeps_its_statistics_and_trains_its_scale():
    model = our_model(width=8, norm="frozen_batch")
    Trainer(model, StepSettings(), CPU).train_epoch(
        random_images(32), 0.001, np.random.default_rng(0)
    )
    assert all(b.eq(1 if "var" in name else 0).all() for name, b in model.named_buffers())
    assert not model.bn1.weight.eq(1).all()


@pytest.mark.parametrize("augment", ["crop_flip", "rotate_flip"])
def test_an_epoch_reads_nothing_back_and_stays_on_its_device(augment):
    meta = torch.device("meta")  # which has no values to read, and refuses to mix with the CPU
    settings = StepSettings(augment=augment, momentum=0.9, affinity=1, weight_decay=0.1)
    trainer = Trainer(our_model(model="resnet10", width=8), settings, meta)
    loss = trainer.train_epoch(random_images(20, device=meta), 0.01, np.random.default_rng(0))
    assert loss.is_meta


def test_bf16_is_close_to_fp32_but_not_the_same():
    losses = []
    for precision in ("fp32", "bf16"):
        trainer = Trainer(our_model(width=16), StepSettings(precision=precision), CPU)
        losses.append(
            float(trainer.train_epoch(random_images(48), 0.001, np.random.default_rng(0)))
        )
        assert {p.dtype for p in trainer.model.parameters()} == {torch.float32}
    assert losses[0] != losses[1]
    assert losses[0] == pytest.approx(losses[1], rel=0.05)


def test_stored_logits_are_those_of_the_stored_weights(tmp_path):
    federation = make_federation(
        tmp_path, held=9, epochs=5, checkpoint_every=2, keep_checkpoints=True, lr=0.05
    )
    saved = {}
    record = train_alone(federation, 1, Resume(), lambda k, v: saved.update({k: copy.deepcopy(v)}))
    assert record["checkpoint_epochs"].tolist() == [2, 4, 5]
    assert record["best_epoch"] == np.argmax(record["holdout_accuracy"]) + 1 < 5
    stored = {"epoch2": 0, "epoch4": 1, "final": 2}
    for part, images in (("test", federation.test_set()), ("holdout", federation.holdout())):
        expected = {name: record[f"checkpoints/{part}"][index] for name, index in stored.items()}
        for name, logits in (expected | {"best_local": record[f"best_local/{part}"]}).items():
            model = our_model(model="resnet10", width=16)
            model.load_state_dict(saved[name])
            np.testing.assert_allclose(model(next(images.in_order())).detach(), logits, atol=2e-3)
    own = federation.split["owners"][federation.split["held"] == 1] == 1
    hits = record["best_local/holdout"][own].argmax(1) == federation.holdout(1).labels.numpy()
    assert 100 * hits.mean() == pytest.approx(record["holdout_accuracy"].max())


def test_a_client_trains_on_its_own_samples_without_its_hold_out(tmp_path):
    federation = make_federation(tmp_path, sizes=(9, 14), held=2)
    assert np.array_equal(
        federation.training_set(1).pixels, federation.dataset["train_images"][13:]
    )


@pytest.mark.parametrize("same_init", [False, True])
def test_clients_start_from_different_draws_unless_told(tmp_path, same_init):
    federation = make_federation(tmp_path, same_init=same_init)
    first, second = (federation.trainer(client).model.conv1.weight for client in (0, 1))
    assert torch.equal(first, second) == same_init
