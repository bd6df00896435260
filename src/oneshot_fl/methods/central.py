"""One model trained on everyone's samples: the ceiling. Its federation has a single client."""

from typing import TYPE_CHECKING, Any

import numpy as np

from oneshot_fl.config.settings import POOLED_KEYS
from oneshot_fl.methods.register import register_method
from oneshot_fl.methods.shared.costs import one_model
from oneshot_fl.store.resume import Resume
from oneshot_fl.training.exchange import Outcome

if TYPE_CHECKING:
    from oneshot_fl.training.federation import Federation


@register_method(
    "central",
    revision=1,
    gets="samples",
    shared_keys=POOLED_KEYS,
    needs=["one_architecture"],
    count=one_model,
    label="Centralized",
    look=("grey", "P"),
)
def run(federation: "Federation", resume: Resume) -> Outcome:
    from oneshot_fl.training.client import train_alone

    saved: dict[str, dict[str, Any]] = {}

    def keep(name: str, weights: dict[str, Any]) -> None:
        saved[name] = {key: value.clone() for key, value in weights.items()}

    record = train_alone(federation, 0, resume, keep)
    labels = federation.dataset["test_labels"]
    accuracies = 100 * np.sum(record["checkpoints/test"].argmax(-1) == labels, axis=1) / len(labels)
    sent = federation.dataset.info.get("text_bytes") or federation.dataset["train_images"].nbytes
    return Outcome.of(
        record["checkpoints/test"][-1].argmax(-1),
        labels,
        upload_bytes=sent + federation.dataset["train_labels"].nbytes,
        test_curve=(record["checkpoint_epochs"], accuracies),
        weights={name: value.numpy() for name, value in saved["final"].items()},
    )
