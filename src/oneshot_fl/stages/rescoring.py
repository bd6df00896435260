"""Reuses what was trained with another `test_size`, which has no bearing on the training samples.

The trained jobs keep their own names, and stay in the plan. A `rescore` job stands in for each. It
has the same weights, and new test predictions for the checkpoints whose weights were stored.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from oneshot_fl.errors import UserError
from oneshot_fl.stages.cost import Cost, Workload
from oneshot_fl.stages.job import Job, Product, settings_of
from oneshot_fl.stages.planner import Planner
from oneshot_fl.stages.split import partition_dataset
from oneshot_fl.stages.stage import register_stage
from oneshot_fl.stages.validation import data_of
from oneshot_fl.store.job_folder import RESULT, link
from oneshot_fl.store.results import Result
from oneshot_fl.store.resume import Resume

Training = Callable[[Planner], list[Job]]
NO_CURVE = (
    "Clients that were trained with another test_size are only scored again, so their runs have "
    "no `ensemble_accuracy` curve. To train them again for it, add `--forcerun train_client`."
)


def lacks_curve(job: Job) -> bool:
    step = job.settings.training
    is_client = job.stage is rescore and job.is_per_client
    return is_client and not step.keep_checkpoints and step.checkpoint_every < step.epochs


def _plan(run: Planner, training: Training, *, anew: bool = False) -> list[Job]:
    """The jobs of `training`, or their stand-ins. The first run that needs them decides for all."""
    own, size, sizes = training(run), run.settings.data.test_size, run.jobs.trained_with
    if (named := own[0].folder.path.parent) not in sizes:
        is_anew = anew or own[0].rule in run.jobs.forced
        sizes[named] = size if is_anew else _size_in_store(run, training, own)
    if sizes[named] == size:
        return own
    data = partition_dataset.plan(run) | run.start
    return [
        run.add(
            rescore,
            named.name,
            job.settings,
            data | {_input_name(job): trained},
            part=job.folder.path.name.rpartition("-")[0],
            threads=run.threads,
        )
        for job, trained in zip(own, training(run.changed(test_size=sizes[named])), strict=True)
    ]


def _input_name(job: Job) -> str:
    return f"other_trained{job.settings.role.client or 0}"


def _size_in_store(run: Planner, training: Training, own: list[Job]) -> int | None:
    """The `test_size` with which most is trained. A choice that a run has acted on stays."""
    size, first = run.settings.data.test_size, own[0]
    if all(job.folder.result.exists() for job in own):
        return size
    if f"{first.stage.folder}/{first.name}" in run.jobs.recorded:
        return size
    named = first.folder.path.parent
    for stored in _results_in([first.store / rescore.folder / named.name]):
        if stored.info.get("trained_token") == first.token:
            return stored.info["trained_with"]
    alike = _results_in(named.parent.glob(f"{named.name.rpartition('-')[0]}-*"))
    others = sorted({settings_of(stored).data.test_size for stored in alike} - {size}, key=str)
    return max([size, *others], key=lambda n: _finished(training(run.changed(test_size=n))))


def _results_in(folders: Iterable[Path]) -> Iterator[Result]:
    for folder in folders:
        with suppress(StopIteration, UserError):
            yield Result(next(folder.glob(f"*/{RESULT}")))


def _finished(jobs: list[Job]) -> int:
    """A client counts only with its weights, which a user may delete."""
    needed = [RESULT, *["final.safetensors", "best_local.safetensors"] * jobs[0].is_per_client]
    return sum(all((job.folder.path / name).exists() for name in needed) for job in jobs)


def _cost(job: Job, device: str) -> Cost:
    load = Workload(job)
    models = 2 + load.checkpoints * job.settings.training.keep_checkpoints
    return load.cost(load.training(0, models * load.test, 0), device, models * load.logit_bytes)


@register_stage(
    "rescored",
    revision=1,
    shares=("networks",),
    plan=_plan,
    cost=_cost,
    gpu="light",
    runs=("model",),
)
def rescore(job: Job, resume: Resume) -> Product:
    trained, (dataset, _) = job.input(_input_name(job)), data_of(job)
    arrays = trained.under("")
    for file in trained.path.parent.glob("[!.]*.safetensors"):
        if file.name not in (RESULT, job.folder.spare.name):
            link(file, job.path(file.name))
    if job.is_per_client and not job.settings.role.validation:  # that scores its hold-out
        kept = job.settings.training.keep_checkpoints
        epochs = arrays["checkpoint_epochs"][: -1 if kept else 0]
        names = [*(f"epoch{epoch}" for epoch in epochs), "final", "best_local"]
        *checkpoints, arrays["best_local/test"] = _test_logits(job, trained, names)
        arrays["checkpoints/test"] = np.stack(checkpoints)
    info = {"test_size": len(dataset["test_labels"]), "data_notes": dataset.info.get("notes")}
    info["trained_with"] = settings_of(trained).data.test_size
    info["trained_token"] = trained.path.parent.name.rpartition("-")[2]
    return Product(arrays, trained.info | info)


def _test_logits(job: Job, trained: Result, names: list[str]) -> Iterator[np.ndarray]:
    from oneshot_fl.stages.federation import open_federation
    from oneshot_fl.training.client import Client, trainer_of
    from oneshot_fl.training.loop import on_device

    federation = open_federation(job)
    test_set = federation.test_set()
    for name in names:  # built as it was for training, so that it rounds in the same way
        if not (file := trained.path.with_name(f"{name}.safetensors")).exists():
            raise UserError(
                f"A new test_size needs {file}, which was deleted. Restore it, or add "
                "`--forcerun train_client`."
            )
        model = federation.starting_model(job.client)
        stored = on_device(Result(file).under(""), federation.device)
        unknown = model.load_state_dict(stored, strict=False).unexpected_keys
        assert not unknown  # a backbone's fixed tensors are not stored
        trainer = trainer_of(Client(federation, job.client, model), job.settings, None)
        yield trainer.predict(test_set).cpu().numpy()
