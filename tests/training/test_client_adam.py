"""The setting `optimizer`, against torch.optim."""

import copy

import numpy as np
import pytest
import torch
from checkout import tiny
from federations import make_federation
from pipeline import results, run_all
from reference import CPU, DoubleImages, our_model, plain_epoch, plain_optimizer, random_images

from oneshot_fl.config.load import parse_config
from oneshot_fl.config.resolve import pretraining_settings
from oneshot_fl.config.settings import StepSettings
from oneshot_fl.errors import UserError
from oneshot_fl.methods import fedavg
from oneshot_fl.methods.shared.settings import RoundSettings
from oneshot_fl.models.build import build_model
from oneshot_fl.models.live_taps import full_weights
from oneshot_fl.plan.plan import Plan
from oneshot_fl.store.results import Result
from oneshot_fl.store.resume import Resume
from oneshot_fl.training.loop import Trainer


@pytest.mark.parametrize("optimizer", ["adam", "adamw"])
@pytest.mark.parametrize(
    "step",
    [
        {"momentum": 0.9, "freeze": 0.25, "affinity": 2},
        {"weight_decay": 0.5, "layer_weight_decay": 0.9, "layer_lr_decay": 0.9},
        {"weight_decay": 0.5, "affinity": 2},
    ],
    ids=str,
)
def test_steps_equal_torchs(optimizer, step):
    settings = StepSettings(optimizer=optimizer, augment="none", batch_size=4, **step)
    ours = our_model(width=16).double()
    plain, images = copy.deepcopy(ours), random_images(7, double=True)
    start = copy.deepcopy(plain.state_dict())
    trainer, reference = Trainer(ours, settings, CPU), plain_optimizer(plain, 1e-3, settings)
    for epoch in range(2):
        batches = images.shuffled([4, 3], "none", np.random.default_rng(epoch))
        plain_epoch(plain, reference, batches, settings.affinity, start)
        trainer.train_epoch(images, 1e-3, np.random.default_rng(epoch))
    torch.testing.assert_close(full_weights(ours), dict(plain.state_dict()), rtol=0, atol=1e-8)


def test_each_client_begins_each_round_with_a_fresh_adam(tmp_path, monkeypatch):
    monkeypatch.setattr("oneshot_fl.training.federation.Images", DoubleImages)
    monkeypatch.setattr("oneshot_fl.models.build.build_model", lambda *a: build_model(*a).double())
    federation = make_federation(tmp_path, (4, 8), width=8, optimizer="adam", augment="none")
    server = federation.starting_model(0)
    for round_ in range(2):
        sent = []
        for client in range(2):
            local, order = copy.deepcopy(server), federation.batch_order(client, round_)
            batches = federation.training_set(client).shuffled([4] * (client + 1), "none", order)
            plain_epoch(local, torch.optim.Adam(local.parameters(), 1e-3), batches)
            sent.append(local.state_dict())
        server.load_state_dict({k: (sent[0][k] + 2 * sent[1][k]) / 3 for k in sent[0]})
    outcome = fedavg.run(federation, RoundSettings(rounds=2, local_epochs=1, lr=1e-3), Resume())
    for name, value in server.state_dict().items():
        np.testing.assert_allclose(outcome.weights[name], value, atol=1e-8)


def test_bf16_keeps_adams_state_in_fp32():
    settings = StepSettings(optimizer="adamw", precision="bf16", augment="none")
    trainer, images = Trainer(our_model(model="resnet10", width=8), settings, CPU), random_images(8)
    losses = [float(trainer.train_epoch(images, 3e-3, np.random.default_rng(0))) for _ in range(8)]
    assert losses[-1] < 0.5 * losses[0]
    assert {v.dtype for v in trainer.optimizer.state().values()} == {torch.float32, torch.int64}


def test_every_kind_of_training_follows_it_and_momentum_adds_no_job(tmp_path):
    study = {"methods": ["fedavg_oneshot", "fusefl", "central", "fedavg"]}
    study["vary"] = {"optimizer": ["sgd", "adam"], "momentum": [0, 0.9]}
    own = {"fusefl.stages": 2, "fusefl.calibrate": False, "fedavg.rounds": 1, "epochs": 2}
    plan = run_all(tmp_path, study, train_size=40, test_size=10, width=4, **own)
    stored = [result.path.with_name("final.safetensors") for result in results(plan)]
    assert len(stored) == 4 * 3
    weights = {Result(path)["fc.weight"].tobytes() for path in stored}
    assert len(weights) == 4 * 3


def test_soups_refuse_it(tmp_path):
    top = {"results_dir": tmp_path, "studies": {"mine": {"methods": ["average"]}}}
    with pytest.raises(UserError, match="`optimizer` is set, but a soup"):
        Plan(parse_config(tiny(top, optimizer="adam", soup_members=1)))


def test_adam_leaves_momentum_out_of_the_name_of_pretrained_weights():
    def settings(**own):
        return pretraining_settings("own", parse_config(tiny({"pretrained": {"own": own}})))

    adam = settings(optimizer="adam", momentum=0.9, lr=0.01)
    assert adam == settings(lr=0.01) | {"optimizer": "adam"}
