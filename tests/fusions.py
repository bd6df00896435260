"""A FuseFL federation and a distilling server, made in this process."""

from dataclasses import dataclass, replace

import numpy as np
from federations import make_federation

from oneshot_fl.config.settings import StepSettings
from oneshot_fl.methods.fusefl.networks import Blueprint, train_branch
from oneshot_fl.store.resume import Resume
from oneshot_fl.training.loop import placed
from oneshot_fl.training.server import Server, Teachers

NARROW = {"stem": "cifar", "norm": "batch", "width": 4, "fusefl.width": 4, "momentum": 0.9}


def fusing_federation(folder, stages, sizes=(9, 14, 6), **settings):
    own = {"fusefl.stages": stages, "epochs": stages, "clients": len(sizes), "image_size": 32}
    return make_federation(folder, sizes, **NARROW | own | settings)


@dataclass
class Staged:
    blueprint: Blueprint
    results: list  # by stage and client
    shared: list  # all that was uploaded before each stage, and after the last


def train_stages(federation):
    staged = Staged(Blueprint.of(federation.settings, 10), [], [{}])
    for stage in range(staged.blueprint.stages):
        kept = [r.kept for r in staged.results[-1]] if stage else [{}] * federation.clients
        shared = staged.shared[-1]
        results = [
            train_branch(federation, c, stage, shared, k, Resume()) for c, k in enumerate(kept)
        ]
        staged.results.append(results)
        staged.shared.append(shared | {k: v for r in results for k, v in r.upload.items()})
    for name in ("fc.weight", "fc.bias"):
        staged.shared[-1][name] = np.mean([result.upload[name] for result in results], axis=0)
    return staged


def make_server(federation, models=None, unlabelled=None):
    """With no `models`, the teachers have had one epoch."""
    if models is None:
        trainers = [federation.trainer(c, live_taps=False) for c in range(federation.clients)]
        for client, trainer in enumerate(trainers):
            order = federation.batch_order(client, 0)
            trainer.train_epoch(federation.training_set(client), 0.01, order)
        models = [trainer.model for trainer in trainers]
    step, device = StepSettings.pick(federation.settings), federation.device
    student = placed(federation.starting_model(None), device)
    teachers = Teachers(models, step.precision, device)
    return Server(teachers, student, federation.test_set(), unlabelled, step, 0, 90, device)


def with_settings(federation, **settings):
    return replace(federation, settings=federation.settings | settings)
