"""FENS (Allouah et al., 2024): the `nn` network, trained with FedAdam so that nothing is pooled."""

from typing import TYPE_CHECKING

import numpy as np
from pydantic import Field

from oneshot_fl.config.base import Integer, Real
from oneshot_fl.data.messages import Progress
from oneshot_fl.data.seeds import Stream, generator
from oneshot_fl.methods.register import register_method
from oneshot_fl.methods.shared.costs import stacked_models
from oneshot_fl.methods.shared.settings import ServerAdamSettings
from oneshot_fl.stages.cost import Work
from oneshot_fl.store.resume import Resume
from oneshot_fl.training.exchange import Ensemble, Outcome, load_stacked, numbered

if TYPE_CHECKING:
    import torch


class FensSettings(ServerAdamSettings):
    hidden: Integer = Field(40, ge=1)
    """Hidden units."""
    rounds: Integer = Field(500, ge=1)
    """Rounds, each of one step per client."""
    batch_size: Integer = Field(128, ge=1)
    """Hold-out samples per client and round."""
    lr: Real = Field(1.0, gt=0)
    """The clients' rate."""
    server_lr: Real = Field(1e-3, gt=0)
    """The server's rate."""


@register_method(
    "fens",
    revision=1,
    settings=FensSettings,
    needs_holdout=True,
    load=load_stacked,
    work=lambda load, settings: Work(passes=settings.rounds),
    count=stacked_models,
    label="FENS",
    look=("wine", "^"),
)
def run(
    ensemble: Ensemble, settings: FensSettings, device: "torch.device", resume: Resume
) -> Outcome:
    import torch
    import torch.nn.functional as F

    from oneshot_fl.methods.shared.rounds import ServerAdam
    from oneshot_fl.methods.shared.stacking import Stacking
    from oneshot_fl.training.replay import replayed

    stacking = Stacking(ensemble, settings.hidden, device)
    network = stacking.network
    server = ServerAdam({"network": network.vector}, settings)
    accuracies, rounds_done = torch.zeros(settings.rounds, dtype=torch.float64), torch.tensor(0)
    resume.track(server.state | {"network": network.vector})
    resume.track({"accuracies": accuracies, "rounds_done": rounds_done})

    # With one local step, the clients' size-weighted mean update is the gradient of one weighted
    # loss over all their batches. That spares a backward pass per client.
    holdouts = [np.flatnonzero(ensemble.holdout_owners == c) for c in range(ensemble.clients)]
    sizes = np.array([len(holdout) for holdout in holdouts])
    batch_sizes = np.minimum(sizes, settings.batch_size)
    shares = np.repeat(sizes / sizes.sum() / batch_sizes.clip(1), batch_sizes).astype(np.float32)
    sample_weights = torch.from_numpy(shares).to(device)

    def learn(chosen: "torch.Tensor") -> None:
        logits = network(stacking.features[chosen])
        losses = F.cross_entropy(logits, stacking.labels[chosen], reduction="none")
        update = -settings.lr * network.gradient(losses @ sample_weights)
        network.vector.add_(server.step("network", update))

    changed = [[value] for value in (network.vector, *server.state.values())]
    learn = replayed(learn, changed, device, "Rounds")
    progress = Progress("round", settings.rounds)
    for round_ in range(int(rounds_done), settings.rounds):
        resume.save_if_due()
        shuffle = generator(ensemble.seed, Stream.AGGREGATOR_BATCHES, round_)
        batches = [shuffle.permutation(holdout)[: settings.batch_size] for holdout in holdouts]
        learn(torch.from_numpy(np.concatenate(batches)).to(device))
        accuracies[round_] = stacking.test_accuracy("fens.server_lr")
        rounds_done += 1
        progress.update(round_ + 1, f"test {accuracies[round_]:.1f}%")

    network_bytes = settings.rounds * ensemble.clients * network.vector.nbytes
    return Outcome.of(
        stacking.test_predictions(),
        ensemble.test_labels,
        upload_bytes=ensemble.upload_bytes + network_bytes,
        download_bytes=ensemble.exchange_bytes + network_bytes,
        rounds=1 + settings.rounds,
        test_curve=numbered(accuracies.numpy()),
        weights=stacking.weights(),
    )
