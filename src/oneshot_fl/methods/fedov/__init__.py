"""FedOV (Diao et al., 2023): clients learn to say "unknown", and so vote only on what they know."""

from collections.abc import Callable

import numpy as np

from oneshot_fl.methods.fedov.client import ClientSettings, loss
from oneshot_fl.methods.register import register_method
from oneshot_fl.models.sizes import FORWARD_AND_BACK, Counted, ModelSizes, Size
from oneshot_fl.training.exchange import Ensemble, Outcome


def log_votes(logits: np.ndarray) -> np.ndarray:
    """The logarithm of the summed softmaxes, less "unknown". Tiny votes still rank the classes."""
    logits = logits.astype(np.float64)
    return np.logaddexp.reduce(logits - np.logaddexp.reduce(logits, 2, keepdims=True))[:, :-1]


def _load() -> Callable[[np.ndarray], np.ndarray]:
    return log_votes


def _passes(settings: ClientSettings) -> float:
    """Three images train for each sample, and an attack step needs no gradient of the weights."""
    return 3 + 2 * settings.attack_steps / FORWARD_AND_BACK


def _count(sizes: ModelSizes) -> Counted:
    passes = _passes(sizes.settings.of("fedov", ClientSettings))
    return sum(sizes.clients, Size()), [round(passes * each) for each in sizes.per_sample]


@register_method(
    "fedov",
    revision=1,
    loss=loss,
    loss_settings=ClientSettings,
    extra_outputs=1,
    load=_load,
    needs=["images"],
    loss_work=_passes,
    count=_count,
    label="FedOV",
    look=("indigo", "h"),
)
def run(ensemble: Ensemble) -> Outcome:
    predictions = log_votes(ensemble.test_logits).argmax(-1)
    return Outcome.of(predictions, ensemble.test_labels, ensemble.upload_bytes)
