"""Rough time, memory and disk for a job, from its settings alone."""

import math
from dataclasses import dataclass
from typing import Literal

from oneshot_fl.config.datasets import BUILT_IN, OWN_DATASET
from oneshot_fl.config.heads import MAX_DEPTHS
from oneshot_fl.config.identity import Job
from oneshot_fl.config.keys import DEFAULTS, Values, own_settings
from oneshot_fl.config.methods import METHODS
from oneshot_fl.config.registry import PLUGINS, is_own_model
from oneshot_fl.models.probe_positions import PROBED
from oneshot_fl.models.sizes import Shape, Size, classifier_size, model_size, module_sizes
from oneshot_fl.runtime.machine import FEATURE_CACHE_BYTES

# The report's ResNet-18 federation took 2.5 hours for 1.4 million steps, and its ResNet-50 one
# took 4. Steps that small are bound by kernel launches, so their time follows the depth.
GPU_STEP_SECONDS, GPU_SECONDS_PER_LAYER = 4.2e-3, 0.12e-3
GPU_FLOPS = 10e12
CPU_FLOPS = 120e9
AGGREGATOR_STEP_SECONDS = {"cpu": 0.2e-3, "cuda": 0.5e-3}
START_SECONDS, RESIZE_SECONDS = 3, 5e-4
# A Hub model's shape is unknown until it is fetched, so plans assume ViT-B/16 at 224 px.
HUB_BACKBONE, HUB_FEATURES = Size(parameters=86_000_000, multiply_adds=17_500_000_000), 768
BASIS = {
    "cuda": "the report's own times (2.5 hours per ResNet-18 federation, 4 per ResNet-50), and "
    f"{GPU_FLOPS / 1e12:.0f} TFLOP/s for larger steps; not measured with this code on a GPU",
    "cpu": f"{CPU_FLOPS / 1e9:.0f} GFLOP/s per core",
}


@dataclass(frozen=True)
class Cost:
    seconds: float
    memory_bytes: float
    disk_bytes: float


@dataclass(frozen=True)
class _Work:
    """What a job asks of its device."""

    multiply_adds: float
    passes: float
    """Batches through one network, forward and back."""
    activations: float
    """Values held during the largest step."""
    models: float
    """Copies of the weights that it holds."""
    stored_models: float
    kept_bytes: float = 0


def gpu_load(job: Job) -> Literal["heavy", "light"] | None:
    """The kind of GPU that the job takes where there is one. None if it does not use torch."""
    if job.rule == "train_aggregator":
        return "light" if METHODS[job.settings["method"]].trains_aggregator else None
    if job.rule == "combine_models":
        return "heavy" if METHODS[job.settings["method"]].settings else "light"
    if job.rule in ("summarize_features", "finish_fusion"):
        return "light"
    return "heavy" if job.rule.startswith(("train_", "pretrain_", "extract_")) else None


def trains(job: Job) -> bool:
    return gpu_load(job) is not None


def estimate(job: Job, device: str) -> Cost:
    """For a client, the cost of one of average size."""
    values = {key: DEFAULTS[key] for key in ("stem", "width")} | job.settings
    if is_own_model(values.get("model", "")):  # its size is unknown without torch
        values |= {key: DEFAULTS[key] for key in ("model", "stem", "width")}
    if job.rule == "fetch_weights":
        weights = 4 * model_size(Shape.of(values | {"image_size": 32}, classes=1)).parameters
        return Cost(10, 1e9 + 4 * weights, weights)
    if job.rule == "fetch_backbone":
        return Cost(20, 3e9, 4 * HUB_BACKBONE.parameters)
    facts = BUILT_IN.get(values["dataset"], OWN_DATASET)
    train, test = values.get("train_size") or facts.train, values.get("test_size") or facts.test
    if job.rule in ("extract_features", "summarize_client", "solve_head"):
        return _head(job, device, train, test)
    data = 3 * values.get("image_size", facts.image_size) ** 2 * (train + test)
    if job.rule in ("download_dataset", "prepare_dataset"):
        return Cost(START_SECONDS + data / 1e7, 2e9 + 4 * data, data)
    if job.rule == "partition_dataset":
        return Cost(START_SECONDS, 5e8, 5 * train)

    clients, held = values.get("clients", 1), train * values["holdout"]
    logits = 4 * facts.classes * (held + test)  # of one model
    checkpoints = math.ceil(values.get("epochs", 1) / values.get("checkpoint_every", math.inf)) or 1
    method = values.get("method", "")
    own = {} if f"method/{method}" in PLUGINS else own_settings(method, values)
    if job.rule in ("ensemble_checkpoints", "score_checkpoints", "select_checkpoints"):
        gathered = 2 * clients * logits
        return Cost(START_SECONDS, 5e8 + 4 * gathered + 10 * checkpoints * logits, gathered)
    if job.rule == "train_aggregator":
        steps = (
            own["epochs"] * held / own["batch_size"] if "epochs" in own else own.get("rounds", 0)
        )
        seconds = START_SECONDS + steps * AGGREGATOR_STEP_SECONDS[device]
        return Cost(seconds, (3e9 if trains(job) else 5e8) + 4 * clients * logits, 1e5)

    shape = Shape.of(values, facts.classes)
    size, stored = model_size(shape), 0.0
    if job.rule == "combine_models":
        work = _distillation(own, size, shape, clients, test)
    elif job.rule == "train_probes":
        work = _probes(own, size, min(own["images"] or train, train), test)
    elif "fusefl.stages" in values:
        work = _fusion(job, shape, (train - held) / clients, test)
    else:
        if "rounds" in own:
            trained = own["rounds"] * own["local_epochs"] * (train - held)
            scored = own["rounds"] * test
        else:
            trained = values["epochs"] * (train - held) / clients
            scored = (checkpoints + 1) * (held + test) + values["epochs"] * held / clients
        copies, batch = 1, values["batch_size"]
        soup = values.get("soup_members", 0)
        if job.rule == "train_client":
            copies, stored = (
                2 + checkpoints * values["keep_checkpoints"],
                (checkpoints + 1) * logits,
            )
        multiply_adds = size.multiply_adds * (3 * trained + scored)
        work = _Work(
            multiply_adds, trained / batch, size.activations * batch, 12 + 3 * soup, copies
        )

    seconds = 2 * work.multiply_adds / CPU_FLOPS / job.threads
    if device == "cuda":
        step = GPU_STEP_SECONDS + GPU_SECONDS_PER_LAYER * size.layers
        seconds = max(2 * work.multiply_adds / GPU_FLOPS, step * work.passes)
    weights = 4 * size.parameters
    memory = 3e9 + 3 * data + work.models * weights + 4 * stored + 16 * work.activations
    return Cost(
        START_SECONDS + seconds, memory + work.kept_bytes, work.stored_models * weights + stored
    )


def _head(job: Job, device: str, train: int, test: int) -> Cost:
    values, backbone, widths = job.settings, HUB_BACKBONE, [HUB_FEATURES] * MAX_DEPTHS
    if "model" in values:
        shape = Shape.of(values, classes=1)
        backbone = model_size(shape)
        widths = [classifier_size(shape).parameters >> depth for depth in range(MAX_DEPTHS)]
    cached = 4 * (widths[0] + 5 * sum(widths[1:])) * (train + test)
    if job.rule == "extract_features":
        flops = GPU_FLOPS if device == "cuda" else CPU_FLOPS * job.threads
        seconds = (train + test) * (RESIZE_SECONDS + 2 * backbone.multiply_adds / flops)
        pixels = estimate(next(job.upstream()), "cpu").disk_bytes
        return Cost(START_SECONDS + seconds, 4e9 + pixels + 3 * cached, cached)
    own = own_settings(values.get("method", "gaussian_head"), values)
    earlier = sum(widths[1 : own["depths"]]) * (4 if own["quadrants"] else 1)
    side, parts = widths[0] + earlier + own["random_features"], 1 + own["tune_shrinkage"]
    memory = 1e9 + 2 * cached + 40 * side**2 + 32 * side * 4096
    if job.rule == "summarize_client":
        operations, stored = side**2 * train / values["clients"], 4 * side**2 * parts
    else:
        operations, stored = side**3 / 3 * (8 if own["tune_shrinkage"] else 1), 1e5
    return Cost(START_SECONDS + 4 * operations / CPU_FLOPS, memory, stored)


def _fusion(job: Job, shape: Shape, samples: float, test: int) -> _Work:
    values, size = job.settings, model_size(shape)
    stages, clients, batch = values["fusefl.stages"], values["clients"], values["batch_size"]
    models = 12 + 4 * clients
    if job.rule == "fuse_stage":
        return _Work(0, 0, 0, models, clients * ((values["stage"] + 1) / stages) ** 3)
    if job.rule != "train_stage":
        images = test if job.rule == "finish_fusion" else samples
        drawn = 8 * shape.classes * values.get("fusefl.calibration_samples", 0) * 8 * shape.width
        copies = clients if job.rule == "finish_fusion" else shape.classes / 40
        multiply_adds = clients * size.multiply_adds * images
        return _Work(multiply_adds, 0, 256 * size.activations, models, copies, drawn)
    modules = [adapter + units for adapter, units in module_sizes(shape, stages, clients)]
    frozen, own = (
        sum(part, Size()) for part in (modules[: values["stage"]], modules[values["stage"] :])
    )
    epochs, cached = values["epochs"] / stages, values["stage"] and values["augment"] == "none"
    prefix = clients * frozen.multiply_adds * (1 if cached else epochs)
    widest = clients * shape.width * shape.image_size**2  # of the maps side by side
    kept = min(FEATURE_CACHE_BYTES, 4 * widest * samples * clients) if cached else 0
    multiply_adds = samples * (prefix + 3 * epochs * own.multiply_adds)
    activations = batch * (size.activations + widest)
    return _Work(multiply_adds, epochs * samples / batch, activations, models, 1, kept)


def _distillation(own: Values, size: Size, shape: Shape, clients: int, test: int) -> _Work:
    if not own:
        return _Work(size.multiply_adds * test, 0, 256 * size.activations, 12 + 2 * clients, 1)
    epochs, batch = own["epochs"], own["batch_size"]
    lessons = epochs * (own["steps"] if "steps" in own else own["passes"] * (epochs + 1) / 2)
    syntheses = epochs * own.get("image_steps", own.get("generator_steps", 0))
    syntheses += lessons / own.get("student_steps", math.inf)
    forwards = lessons * (clients + 3) + syntheses * 2 * (clients + 1)
    multiply_adds = size.multiply_adds * (forwards * batch + epochs * test)
    images = own.get("images") or (OWN_DATASET.train if "dataset" in own else epochs * batch)
    pool = 4 * images * (3 * shape.image_size**2 + 4 * shape.classes * clients)  # saving copies it
    activations = (clients + 2) * batch * size.activations
    return _Work(multiply_adds, forwards / 3, activations, 12 + 2 * clients, 1, pool)


def _probes(own: Values, size: Size, images: float, test: int) -> _Work:
    """At each depth: the frozen model, a decoder and the remaining layers, each about a model."""
    trained, batch = len(PROBED) * 2 * own["epochs"] * images, own["batch_size"]
    multiply_adds = size.multiply_adds * (2 * trained + 2 * len(PROBED) * test)
    kept = min(FEATURE_CACHE_BYTES, 4 * images * size.activations)
    activations = 4 * max(batch, 256) * size.activations
    return _Work(multiply_adds, trained / batch, activations, 10 * len(PROBED), 0, kept)
