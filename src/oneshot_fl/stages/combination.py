"""Runs a method on the clients' models."""

from dataclasses import replace

from oneshot_fl.stages.client import train_client
from oneshot_fl.stages.cost import Cost, Work, Workload
from oneshot_fl.stages.dataset import prepare_dataset
from oneshot_fl.stages.job import Job, Product
from oneshot_fl.stages.planner import Planner
from oneshot_fl.stages.server_step import as_product, call_method, with_time_of
from oneshot_fl.stages.split import partition_dataset
from oneshot_fl.stages.stage import Load, register_stage
from oneshot_fl.stages.upload import compute_upload
from oneshot_fl.store.resume import Resume


def _plan(run: Planner) -> Job:
    inputs = partition_dataset.plan(run) | run.start | {"clients": train_client.plan(run)}
    inputs |= compute_upload.plan(run)
    if run.method.unlabelled:
        own = run.method.server.call(run.method.unlabelled, run.settings)
        size = run.as_stored().only({"image_size"})
        other = run.jobs.with_content(size.changed(**own, test_size=None))
        inputs["unlabelled"] = prepare_dataset.plan(replace(run, settings=other))
        if digest := other.role.dataset_digest:
            return run.add_last(inputs, unlabelled_dataset_digest=digest)
    return run.add_last(inputs)


def _gpu(job: Job) -> Load:
    return "heavy" if job.method.server.settings else "light"


def _scoring(load: Workload) -> Work:
    size = load.size
    return Work(size.multiply_adds * load.test, 0, 256 * size.activations, 12 + 2 * load.clients, 1)


def _cost(job: Job, device: str) -> Cost:
    load = Workload(job)
    work = load.work_of(job.method.server, _scoring)
    models = load.models(1 + len(job.inputs["clients"]))
    return load.cost(replace(work, needs=[*models, *work.needs]), device)


@register_stage(
    "students",
    revision=1,
    shares=("training", "networks"),
    plan=_plan,
    cost=_cost,
    gpu=_gpu,
    runs=("method", "model"),
    long=True,
)
def combine_models(job: Job, resume: Resume) -> Product:
    from oneshot_fl.stages.client_files import client_models
    from oneshot_fl.stages.federation import open_federation
    from oneshot_fl.training.loop import on_device, placed
    from oneshot_fl.training.server import Server, Teachers

    federation, step = open_federation(job), job.settings.training
    clients, uploads, device = (
        job.all_inputs("clients"),
        job.all_inputs("uploads"),
        federation.device,
    )
    sent = [on_device(upload.under(""), device) for upload in uploads]
    extra_bytes = sum(value.nbytes for upload in sent for value in upload.values())
    server = Server(
        teachers=Teachers(client_models(job, "clients", federation), step.precision, device),
        student=placed(federation.starting_model(None), device, step.precision),
        test_set=federation.test_set(),
        unlabelled=job.input("unlabelled")["train_images"] if "unlabelled" in job.inputs else None,
        step=step,
        upload_bytes=sum(client.info["model_bytes"] for client in clients) + extra_bytes,
        seed=job.settings.split.seed,
        device=device,
        channels=federation.channels,
        uploads=sent,
        extra_outputs=federation.outputs - federation.classes,
        _start=federation.shared_start,
    )
    outcome, info = call_method(job, server, resume=resume), with_time_of(*clients, *uploads)
    info["devices"] += resume.devices
    if job.settings.model.builds_on_weights and not job.method.load:
        outcome = replace(outcome, weights=federation.beyond_backbone(outcome.weights))
    return as_product(
        job, outcome, federation.split["class_counts"][federation.uploading], {}, info
    )
