"""One model trained on everyone's samples: the ceiling. Its federation has a single client."""

import numpy as np
from torch import Tensor

from oneshot_fl.methods.base import Outcome
from oneshot_fl.runtime.resume import Resume
from oneshot_fl.training.federation import Federation
from oneshot_fl.training.local import train_alone


def run(federation: Federation, resume: Resume) -> Outcome:
    saved: dict[str, dict[str, Tensor]] = {}

    def keep(name: str, weights: dict[str, Tensor]) -> None:
        saved[name] = {key: value.clone() for key, value in weights.items()}

    record = train_alone(federation, 0, resume, keep)
    labels = federation.dataset["test_labels"]
    accuracies = 100 * np.sum(record["checkpoints/test"].argmax(-1) == labels, axis=1) / len(labels)
    return Outcome.of(
        record["checkpoints/test"][-1].argmax(-1),
        labels,
        upload_bytes=sum(federation.dataset[k].nbytes for k in ("train_images", "train_labels")),
        test_curve=(record["checkpoint_epochs"], accuracies),
        weights={name: value.numpy() for name, value in saved["final"].items()},
    )
