"""The two exchanges: statistics for a head, and then backbones that were trained against it."""

from copy import deepcopy
from functools import partial, reduce
from operator import add

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from oneshot_fl.config.heads import HeadSettings
from oneshot_fl.data.messages import Progress
from oneshot_fl.errors import UserError
from oneshot_fl.methods.head_first import HeadFirstSettings
from oneshot_fl.methods.heads.linear import Head, gaussian
from oneshot_fl.methods.heads.statistics import Statistics
from oneshot_fl.models.build import placed
from oneshot_fl.models.finetuning import merged
from oneshot_fl.models.networks import Network
from oneshot_fl.store.resume import Resume
from oneshot_fl.training.exchange import Outcome
from oneshot_fl.training.federation import Federation
from oneshot_fl.training.loop import Trainer, check_finite, classified, named, predict
from oneshot_fl.training.optimizers import scheduled

_NEVER = -1e4  # the score of a class that nobody holds


def with_unit_features(model: Network) -> Network:
    """Its classifier then gets features of length 1, so training cannot just scale them up."""
    model.classifier.register_forward_pre_hook(lambda _, inputs: F.normalize(inputs[0].float()))
    return model


def both_exchanges(federation: Federation, settings: HeadFirstSettings, resume: Resume) -> Outcome:
    model = with_unit_features(placed(federation.starting_model(0), federation.device))
    if model.classifier.bias is None:
        raise UserError("`head_first` needs a bias in the model's last linear layer. Add one.")
    clients, precision = federation.uploading, federation.settings.training.precision
    progress, statistics = Progress("statistics of client", len(clients)), []
    for client in clients:
        statistics.append(client_statistics(federation, model.eval(), client))
        progress.advance(1)
    head = shared_head(reduce(add, statistics), settings)
    model.classifier.load_state_dict({k: torch.tensor(v) for k, v in vars(head).items()})
    model.classifier.requires_grad_(False)

    mean = mean_of_trained(federation, model, resume)
    head_bytes = sum(value.nbytes for value in model.classifier.parameters())
    sent = sum(value.nbytes for each in statistics for value in each.upload().values())
    merged(model).load_state_dict(mean, strict=False)
    return Outcome.of(
        *classified(model.eval(), federation.test_set(), precision, "lr"),
        upload_bytes=sent + len(clients) * (federation.model_bytes() - head_bytes),
        download_bytes=len(clients) * head_bytes,
        rounds=2,
        weights={name: value.cpu().numpy() for name, value in mean.items()},
    )


def client_statistics(federation: Federation, model: Network, client: int) -> Statistics:
    """Of all its samples, as for any head."""
    parts = filter(len, (federation.training_set(client), federation.holdout(client)))
    precision = federation.settings.training.precision
    batches = (
        (predict(lambda x: model.with_features(x)[1], part, precision), part.labels)
        for part in parts
    )
    return Statistics.of(((x.cpu().numpy(), y.cpu().numpy()) for x, y in batches), model.classes)


def shared_head(total: Statistics, settings: HeadFirstSettings) -> Head:
    """With its scores divided by the temperature."""
    head = gaussian(total, HeadSettings.pick({"shrinkage": settings.shrinkage}))
    held, temperature = total.counts > 0, settings.temperature
    # What all classes' scores share changes no loss, but would drown their differences in bf16.
    weight, bias = head.weight - head.weight[held].mean(0), head.bias - head.bias[held].mean()
    return Head(weight / temperature, np.where(held, bias / temperature, _NEVER))


def mean_of_trained(federation: Federation, model: Network, resume: Resume) -> dict[str, Tensor]:
    """The size-weighted mean of the clients' models, each trained from where `model` starts."""
    step, clients = federation.settings.training, federation.uploading
    trainer = Trainer(model, step, federation.device, live_taps=False)
    samples = [federation.training_set(client) for client in clients]
    local = model.trained_state()
    start, mean = deepcopy(local), _as_merged(model)
    epochs_done = torch.tensor(0)
    resume.track(trainer.state() | named("mean", mean) | {"epochs_done": epochs_done})

    progress = Progress("epoch", len(clients) * step.epochs)
    for position in range(int(epochs_done), len(clients) * step.epochs):
        turn, epoch = divmod(position, step.epochs)
        lr = partial(scheduled, step.lr, step.schedule, epoch, step.epochs)
        order = federation.batch_order(clients[turn], epoch)
        loss = float(trainer.train_epoch(samples[turn], lr, order, resume.save_if_due))
        check_finite(loss, f"the loss of client {clients[turn]}", "lr")
        epochs_done += 1
        progress.update(position + 1, f"client {clients[turn]}, loss {loss:.4f}")
        if epoch == step.epochs - 1:
            share = len(samples[turn]) / sum(map(len, samples[: turn + 1]))
            for name, value in _as_merged(model).items():
                if value.is_floating_point():
                    mean[name].lerp_(value, share)
            model.load_state_dict(start, strict=False)
            trainer.optimizer.reset()
    return mean


def _as_merged(model: Network) -> dict[str, Tensor]:
    """A copy of all that differs from the pre-trained weights, with LoRA's products added in."""
    if not model.fixed:
        return deepcopy(model.state_dict())
    plain = merged(deepcopy(model))
    plain.classifier.requires_grad_(True)
    return {name: value.detach() for name, value in plain.named_parameters() if value.requires_grad}
