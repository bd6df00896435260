"""The `pretrain_model` rule: central training on another dataset, as starting weights."""

import numpy as np
from torch import Tensor

from oneshot_fl.config.keys import DEFAULTS
from oneshot_fl.runtime.resume import Resume
from oneshot_fl.runtime.task import Product, Task
from oneshot_fl.training.federation import Federation
from oneshot_fl.training.local import train_alone
from oneshot_fl.training.numerics import start_torch


def pretrain_model(task: Task, resume: Resume) -> Product:
    dataset, split = task.input("other_dataset"), task.input("other_split")
    values = DEFAULTS | task.settings | {"checkpoint_every": task.settings["epochs"]}
    federation, weights = Federation(dataset, split, None, values, start_torch(task)), {}

    def keep(name: str, state: dict[str, Tensor]) -> None:
        if name == "final":
            weights.update({key: value.float().numpy().copy() for key, value in state.items()})

    record = train_alone(federation, 0, resume, keep)
    correct = record["checkpoints/test"][-1].argmax(-1) == dataset["test_labels"]
    accuracy = 100 * float(np.mean(correct))
    print(f"Test accuracy on {values['dataset']}: {accuracy:.1f}%.", flush=True)
    info = {"source": f"pre-trained on {values['dataset']}", "normalize": values["normalize"]}
    return Product(weights, info | {"accuracy": accuracy})
