"""Decodes a dataset once, into arrays that every job memory-maps."""

from pathlib import Path
from typing import Any

from oneshot_fl.config.identity import result_name
from oneshot_fl.config.reading import ReadOptions
from oneshot_fl.config.settings import DATA_KEYS
from oneshot_fl.data.catalog import OFFICIAL_FORMATS
from oneshot_fl.data.messages import note
from oneshot_fl.errors import UserError
from oneshot_fl.stages.cost import cost_of_reading
from oneshot_fl.stages.download import download_dataset
from oneshot_fl.stages.job import Job, Product
from oneshot_fl.stages.planner import Planner
from oneshot_fl.stages.stage import register_stage
from oneshot_fl.store.resume import Resume


def _plan(run: Planner) -> Job:
    settings, dataset = run.only(DATA_KEYS), run.settings.data.dataset
    source = run.jobs.dataset_source(dataset)
    inputs = {} if source or dataset == "digits" else {"download": download_dataset.plan(run)}
    if settings.role.tokenizer:
        inputs |= run.start
    reader = source.get("format") or OFFICIAL_FORMATS.get(dataset, "digits")
    reader = "vectors" if "vectors" in source else reader
    if reader in ("vectors", "text") and settings.data.image_size:  # it stands in for images
        raise UserError(
            f"{dataset} holds {reader}, but `{run.method.name}` or its pre-training needs "
            "images there. Name another dataset."
        )
    name = result_name(settings, [dataset])
    parts = {f"reader/{reader}": f"oneshot_fl.data.readers.{reader}"}
    return run.add(prepare_dataset, name, settings, inputs, parts=parts, source=source)


@register_stage("datasets", revision=1, plan=_plan, cost=cost_of_reading)
def prepare_dataset(job: Job, resume: Resume) -> Product:
    from oneshot_fl.data.prepare import prepare
    from oneshot_fl.data.readers.text import prepare_text
    from oneshot_fl.data.readers.vectors import prepare_vectors
    from oneshot_fl.data.summary import summarize_arrays

    path = None
    if job.source:
        path = Path(job.source["path"])
    elif "download" in job.inputs:
        folder = Path(job.inputs["download"]).parent
        path = folder / "files"
        if not any(path.glob("*")):
            raise UserError(f"The download in {path} is gone. Delete {folder} to fetch it again.")
    settings = job.settings.data
    given: dict[str, Any] = {
        "path": path,
        "format": job.source.get("format"),
        "train_size": settings.train_size,
        "test_size": settings.test_size,
        "reading": ReadOptions(**job.source.get("reading", {})),
    }
    if job.settings.role.tokenizer:
        assert path
        arrays, info = prepare_text(
            settings, path, job.source.get("reading", {}), job.input("weights")
        )
    elif "vectors" in job.source:
        arrays, info = prepare_vectors(settings.dataset, **given)
    else:
        assert settings.image_size  # planning has filled it in
        arrays, info = prepare(settings.dataset, image_size=settings.image_size, **given)
    for warning in summarize_arrays(arrays, info)["warnings"]:
        note(f"Warning: {warning}")
    return Product(arrays, info | {"digest": job.source.get("digest")})
