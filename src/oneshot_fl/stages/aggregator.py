"""Runs a method on the clients' predictions. It imports torch only for one that trains."""

from oneshot_fl.stages.cost import START_SECONDS, Cost, Workload
from oneshot_fl.stages.ensemble import ensemble_checkpoints
from oneshot_fl.stages.job import Job, Product, settings_of
from oneshot_fl.stages.planner import Planner
from oneshot_fl.stages.selection import select_checkpoints
from oneshot_fl.stages.server_step import as_product, call_method, with_time_of
from oneshot_fl.stages.stage import Load, register_stage
from oneshot_fl.stages.upload import compute_upload
from oneshot_fl.stages.validation import halved
from oneshot_fl.store.resume import Resume
from oneshot_fl.training.exchange import Curves, Ensemble, numbered

_STEP_SECONDS = {"cpu": 0.2e-3, "cuda": 0.5e-3}


def _plan(run: Planner) -> Job:
    inputs = {"ensemble": ensemble_checkpoints.plan(run)} | compute_upload.plan(run)
    if run.settings.ensemble.checkpoint == "learned":
        inputs["selection"] = select_checkpoints.plan(run)
    return run.add_last(inputs, threads=1)


def _gpu(job: Job) -> Load:
    return "light" if job.method.takes_device else None


def _cost(job: Job, device: str) -> Cost:
    load = Workload(job)
    steps = load.work_of(job.method.server).passes
    memory = (3e9 if _gpu(job) else 5e8) + 4 * load.clients * load.logit_bytes
    return Cost(START_SECONDS + steps * _STEP_SECONDS[device], memory, 1e5)


@register_stage(
    "aggregators",
    revision=1,
    plan=_plan,
    cost=_cost,
    gpu=_gpu,
    follows_precision=False,
    runs=("method",),
)
def train_aggregator(job: Job, resume: Resume) -> Product:
    method, checkpoint = job.method, job.settings.ensemble.checkpoint
    device = None
    if method.takes_device:
        from oneshot_fl.training.devices import start_torch

        device = start_torch(job.execution.device, "fp32", job.threads, job.execution.gpus)
    stored, uploads = job.input("ensemble"), job.all_inputs("uploads")
    logits = job.input("selection") if checkpoint == "learned" else stored
    ensemble = Ensemble(
        holdout_logits=logits[f"{checkpoint}/holdout"],
        holdout_labels=stored["holdout_labels"],
        holdout_owners=stored["holdout_owners"],
        test_logits=logits[f"{checkpoint}/test"],
        test_labels=stored["test_labels"],
        train_counts=stored["train_counts"],
        model_bytes=stored.info["model_bytes"],
        seed=job.settings.split.seed,
        uploads=[upload.under("") for upload in uploads],
    )
    if job.settings.role.validation and not settings_of(stored).role.validation:
        units = stored["holdout_units"] if "holdout_units" in stored.names else None
        ensemble = halved(ensemble, units)
    outcome = call_method(job, ensemble, device=device, resume=resume)

    curves: Curves = {"client_loss": numbered(stored["loss"].mean(axis=0))}
    if len(ensemble.holdout_labels):
        curves["client_accuracy"] = numbered(stored["holdout_accuracy"].mean(axis=0))
    if (name := f"checkpoint_accuracy/{method.name}") in stored.names:
        curves["ensemble_accuracy"] = stored["checkpoint_epochs"], stored[name]
    info = with_time_of(stored, *uploads) | {"test_size": len(ensemble.test_labels)}
    return as_product(job, outcome, stored["class_counts"], curves, info)
