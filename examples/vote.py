"""A method of your own: each client votes, and only for the classes that it has seen.

Add `plugins: [vote.py]` to a config, and `vote` to a study's methods.
"""

import numpy as np
from pydantic import Field

from oneshot_fl.api import Ensemble, Outcome, Settings, register_method


class VoteSettings(Settings):
    temperature: float = Field(1.0, gt=0)
    """The higher, the more evenly a client spreads its vote."""


@register_method("vote", settings=VoteSettings)
def vote(ensemble: Ensemble, settings: VoteSettings) -> Outcome:
    logits = ensemble.test_logits / settings.temperature  # (clients, samples, classes)
    odds = np.exp(logits - logits.max(axis=-1, keepdims=True))
    probabilities = odds / odds.sum(axis=-1, keepdims=True)

    # A client that rarely saw a class rarely predicts it, so such a vote counts for more.
    counts = ensemble.train_counts  # (clients, classes)
    shares = counts / counts.sum(axis=1, keepdims=True)
    weights = counts / np.maximum(counts.sum(axis=0), 1) / np.maximum(shares, 1e-9)
    votes = (weights[:, None, :] * probabilities).sum(axis=0)

    sent = ensemble.upload_bytes + counts.nbytes
    return Outcome.of(votes.argmax(axis=-1), ensemble.test_labels, upload_bytes=sent)
