"""Adds up the clients' statistics, solves for the head and scores it."""

from functools import reduce
from operator import add
from typing import Any

import numpy as np

from oneshot_fl.config.heads import FeatureSettings, HeadSettings
from oneshot_fl.data.partition import uploading
from oneshot_fl.methods.heads.costs import HeadWorkload
from oneshot_fl.methods.heads.extract import extract_features
from oneshot_fl.methods.heads.features import labelled_batches
from oneshot_fl.methods.heads.linear import Head, score_shrinkages, with_intercept
from oneshot_fl.methods.heads.privacy import denoised, noise_deviation
from oneshot_fl.methods.heads.recipe import Recipe, save_head, save_vector_head
from oneshot_fl.methods.heads.statistics import Statistics
from oneshot_fl.methods.heads.summarize import summarize_client, views_of
from oneshot_fl.stages.cost import CPU_FLOPS, START_SECONDS, Cost
from oneshot_fl.stages.job import Job, Product
from oneshot_fl.stages.planner import Planner
from oneshot_fl.stages.server_step import as_product
from oneshot_fl.stages.stage import register_stage
from oneshot_fl.stages.validation import scored_samples
from oneshot_fl.store.results import Arrays, Result
from oneshot_fl.store.resume import Resume
from oneshot_fl.training.exchange import Outcome


def _plan(run: Planner) -> Job:
    inputs = extract_features.plan(run)
    return run.add_last(inputs | {"summaries": summarize_client.plan(run, inputs)})


def _cost(job: Job, device: str) -> Cost:
    load, own = HeadWorkload(job), job.settings.of(job.method.name, HeadSettings)
    side = load.length(own)
    operations = side**3 / 3 * (8 if own.tune_shrinkage else 1)
    seconds = START_SECONDS + 4 * operations / CPU_FLOPS
    return Cost(seconds, load.memory_bytes(side), 1e5, needs=load.moments(own))


@register_stage(
    "heads", revision=1, shares=("head_statistics",), plan=_plan, cost=_cost, runs=("method",)
)
def solve_head(job: Job, resume: Resume) -> Product:
    method, dataset = job.method.name, job.input("dataset")
    own, classes = job.settings.of(method, HeadSettings), dataset.info["classes"]
    head, choice = _fit(job, own, len(classes))

    extracted, seed = job.all_inputs("features"), job.settings.split.seed
    features = FeatureSettings.pick(own.model_dump())
    file, backbone = job.path("final.safetensors"), {"source": "none", "digest": None}
    if extracted:
        backbone, is_text = extracted[0].info["backbone"], job.settings.role.tokenizer
        side = {} if is_text else {"stored_size": dataset["test_images"].shape[1]}
        recipe = Recipe(
            backbone=backbone, features=features, seed=seed, unit_length=bool(own.epsilon), **side
        )
        columns = {"reading": dataset.info["reading"]} if is_text else {}
        save_head(file, head, recipe, classes, method, **columns)
    else:
        save_vector_head(file, head, features, seed, dataset, method)
    part, scored = scored_samples(job)
    views, labels = views_of(job, part), dataset[f"{part}_labels"]
    batches = labelled_batches(views, labels, scored, own, seed)
    predictions = np.concatenate([head(rows).argmax(1) for rows, _ in batches])

    clients = [Result(path).info for path in job.inputs["summaries"]]
    labels = labels[scored]
    outcome = Outcome.of(predictions, labels, sum(client["upload_bytes"] for client in clients))
    counts = job.input("split")["class_counts"][uploading(job.settings)]
    info = {
        "classes": classes,
        "data_notes": dataset.info.get("notes"),
        "train_size": len(dataset["train_labels"]),
        "test_size": len(labels),
        "weights_source": backbone["source"],
        "weights_digest": backbone["digest"],
        "encoding_bytes": dataset.info.get("encoding_bytes"),
        "devices": [name for result in extracted for name in result.info["devices"]],
        "seconds": sum(job["seconds"] for job in (*clients, *(r.info for r in extracted))),
        "footprint": _costs(head, features, extracted, views[0], int(counts.sum())),
    }
    return as_product(job, outcome, counts, {}, info | choice)


def _fit(job: Job, settings: HeadSettings, classes: int) -> tuple[Head, dict[str, Any]]:
    """The head of all the samples, and what the hold-out chose for it."""

    def total(part: str) -> Statistics:
        uploads = (Result(path).under(f"{part}/") for path in job.inputs["summaries"])
        return reduce(add, (Statistics.received(upload, classes) for upload in uploads))

    method, trained = job.method, total("trained")
    fit = (
        method.server.function
        if method.has_logits or "features" in job.inputs
        else with_intercept(method.server.function)
    )
    if settings.epsilon:
        each = noise_deviation(settings.epsilon, settings.delta)
        trained = denoised(trained, each * len(job.inputs["summaries"]) ** 0.5)
    if not settings.tune_shrinkage:
        return fit(trained, settings), {}
    held = total("held")
    scores = score_shrinkages(fit, trained, held, settings)
    best = max(scores, key=scores.__getitem__)
    print(f"Hold-out scores by shrinkage: {scores}. Chosen: {best}.", flush=True)
    head = fit(trained + held, settings.model_copy(update={"shrinkage": best}))
    return head, {"shrinkage": best, "holdout_score": scores[best]}


def _costs(
    head: Head, features: FeatureSettings, extracted: list[Result], view: Arrays, samples: int
) -> dict[str, int]:
    backbone = extracted[0].info if extracted else {"parameters": 0, "multiply_adds": 0}
    pooled = sum(view[f"whole{depth}"].shape[1] for depth in range(features.depths))
    projection = pooled * features.random_features
    per_image = len(extracted) * backbone["multiply_adds"] + projection
    return {
        "parameters": backbone["parameters"] + projection + head.weight.size + head.bias.size,
        "inference_macs": per_image + head.weight.size,
        "training_macs": samples * (per_image + head.weight.shape[1] ** 2 // 2),
    }
