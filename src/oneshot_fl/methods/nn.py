"""A network on the clients' logits, trained with Adam on their pooled hold-outs."""

import math
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field

from oneshot_fl.config.base import NUMBER, Integer, Real, Section
from oneshot_fl.config.datasets import BUILT_IN
from oneshot_fl.config.resolve import resolve_training
from oneshot_fl.config.root import Config
from oneshot_fl.config.run_settings import RunSettings
from oneshot_fl.data.messages import Progress
from oneshot_fl.data.seeds import Stream, generator
from oneshot_fl.methods.register import register_method
from oneshot_fl.methods.shared.costs import stacked_models
from oneshot_fl.stages.cost import Work
from oneshot_fl.store.resume import Resume
from oneshot_fl.training.exchange import Ensemble, Outcome, load_stacked, numbered

if TYPE_CHECKING:
    import torch
    from torch import Tensor


BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-8
LOWEST_LR, HIGHEST_LR = 5e-5, 1e-3


class NNSettings(Section):
    hidden: Integer = Field(80, ge=1)
    """Hidden units."""
    epochs: Integer = Field(300, ge=1)
    """Passes over the pooled hold-out."""
    batch_size: Integer = Field(16, ge=1)
    """Samples per step."""
    lr: Annotated[float, Field(gt=0), NUMBER] | None = None
    """Adam's starting rate. Unset: 1 ÷ the number of steps, within 5e-5 and 0.001, so that a small
    hold-out is fitted too."""
    lr_decay: Real = Field(0.999, gt=0, le=1)
    """The rate is multiplied by this after each epoch."""


def _resolve(run: RunSettings, config: Config) -> RunSettings:
    """A hold-out that is known to be large gets its rate now, and so shares results that set it."""
    own, name = run.of("nn", NNSettings), run.data.dataset
    samples = run.data.train_size or (BUILT_IN[name].train if name in BUILT_IN else 0)
    if not own.lr and own.epochs * samples * run.split.holdout / own.batch_size * LOWEST_LR >= 1:
        run = run.changed("nn", lr=LOWEST_LR)
    return resolve_training(run, config)


@register_method(
    "nn",
    revision=1,
    settings=NNSettings,
    needs_holdout=True,
    resolve=_resolve,
    load=load_stacked,
    work=lambda load, settings: Work(passes=settings.epochs * load.held / settings.batch_size),
    count=stacked_models,
    label="NN ensemble",
    look=("red", "D"),
)
def run(
    ensemble: Ensemble, settings: NNSettings, device: "torch.device", resume: Resume
) -> Outcome:
    import torch
    import torch.nn.functional as F

    from oneshot_fl.methods.shared.stacking import Stacking
    from oneshot_fl.training.replay import replayed

    stacking = Stacking(ensemble, settings.hidden, device)
    network, samples = stacking.network, len(stacking.labels)
    first, second = torch.zeros_like(network.vector), torch.zeros_like(network.vector)
    accuracies, epochs_done = torch.zeros(settings.epochs, dtype=torch.float64), torch.tensor(0)
    resume.track({"network": network.vector, "first": first, "second": second})
    resume.track({"accuracies": accuracies, "epochs_done": epochs_done})

    def learn(features: "Tensor", labels: "Tensor", correction: Any, size: Any) -> None:
        gradient = network.gradient(F.cross_entropy(network(features), labels))
        # Adam by hand: at this size our own `Adam` takes 1.5 times as long, and torch 1.8.
        first.lerp_(gradient, 1 - BETA1)
        second.lerp_(gradient.square_(), 1 - BETA2)
        scale = (second / correction).sqrt_().add_(EPSILON)
        if isinstance(size, torch.Tensor):  # in a graph
            network.vector.addcdiv_(first * size, scale)
        else:
            network.vector.addcdiv_(first, scale, value=size)

    learn = replayed(learn, [[network.vector], [first], [second]], device, "Steps")
    steps_per_epoch = math.ceil(samples / settings.batch_size)
    start = settings.lr or min(max(1 / (settings.epochs * steps_per_epoch), LOWEST_LR), HIGHEST_LR)
    progress = Progress("epoch", settings.epochs)
    for epoch in range(int(epochs_done), settings.epochs):
        resume.save_if_due()
        lr = start * settings.lr_decay**epoch
        shuffle = generator(ensemble.seed, Stream.AGGREGATOR_BATCHES, epoch)
        order = torch.from_numpy(shuffle.permutation(samples)).to(device)
        batches = zip(
            stacking.features[order].split(settings.batch_size),
            stacking.labels[order].split(settings.batch_size),
            strict=True,
        )
        for step, (features, labels) in enumerate(batches, epoch * steps_per_epoch + 1):
            learn(features, labels, 1 - BETA2**step, -lr / (1 - BETA1**step))
        accuracies[epoch] = stacking.test_accuracy("nn.lr")
        epochs_done += 1
        progress.update(epoch + 1, f"test {accuracies[epoch]:.1f}%")

    pooled_bytes = ensemble.holdout_logits.nbytes + ensemble.holdout_labels.nbytes
    return Outcome.of(
        stacking.test_predictions(),
        ensemble.test_labels,
        upload_bytes=ensemble.upload_bytes + pooled_bytes,
        download_bytes=ensemble.exchange_bytes,
        rounds=2,  # models go up and come down; then the labelled predictions go up
        test_curve=numbered(accuracies.numpy()),
        weights=stacking.weights(),
    )
