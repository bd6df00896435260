"""An entry under `pretrained`: pooled training on another dataset, as starting weights."""

from dataclasses import replace
from typing import Any

import numpy as np

from oneshot_fl.config.identity import run_name
from oneshot_fl.stages.cost import Cost, Workload
from oneshot_fl.stages.job import Job, Product
from oneshot_fl.stages.planner import Planner
from oneshot_fl.stages.split import partition_dataset
from oneshot_fl.stages.stage import register_stage
from oneshot_fl.store.resume import Resume


def _plan(run: Planner) -> Job:
    settings = run.jobs.with_content(run.settings.pretraining)
    data = partition_dataset.plan(replace(run, settings=settings))
    inputs = {f"other_{name}": job for name, job in data.items()}
    return run.add(pretrain_model, run_name(settings), settings, inputs, threads=run.threads)


def _cost(job: Job, device: str) -> Cost:
    load = Workload(job)
    return load.cost(load.training_alone(), device)


@register_stage(
    "pretrained", revision=1, shares=("training", "networks"), plan=_plan, cost=_cost, gpu="heavy"
)
def pretrain_model(job: Job, resume: Resume) -> Product:
    from oneshot_fl.training.client import train_alone
    from oneshot_fl.training.devices import start_torch
    from oneshot_fl.training.federation import Federation

    dataset, split = job.input("other_dataset"), job.input("other_split")
    settings = job.settings.changed(checkpoint_every=job.settings.training.epochs)
    device = start_torch(
        job.execution.device, settings.training.precision, job.threads, job.execution.gpus
    )
    federation, weights = Federation(dataset, split, None, settings, device), {}

    def keep(name: str, state: dict[str, Any]) -> None:
        if name == "final":
            weights.update({key: value.float().numpy().copy() for key, value in state.items()})

    record = train_alone(federation, 0, resume, keep)
    correct = record["checkpoints/test"][-1].argmax(-1) == dataset["test_labels"]
    accuracy = 100 * float(np.mean(correct))
    print(f"Test accuracy on {settings.data.dataset}: {accuracy:.1f}%.", flush=True)
    info = {"source": f"pre-trained on {settings.data.dataset}", "accuracy": accuracy}
    return Product(weights, info | {"normalize": settings.training.normalize})
