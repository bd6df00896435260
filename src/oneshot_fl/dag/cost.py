"""Rough time, memory and disk for a job, from its settings alone."""

import math
from dataclasses import dataclass
from functools import cache

from oneshot_fl.config.datasets import BUILT_IN, OWN_DATASET
from oneshot_fl.config.identity import Job
from oneshot_fl.config.keys import own_settings
from oneshot_fl.config.methods import METHODS
from oneshot_fl.models.architectures import ARCHITECTURES, strided

# The report's ResNet-18 federation took 2.5 hours for 1.4 million steps, and its ResNet-50 one
# took 4. Steps that small are bound by kernel launches, so their time follows the depth.
GPU_STEP_SECONDS, GPU_SECONDS_PER_LAYER = 4.2e-3, 0.12e-3
GPU_FLOPS = 10e12
CPU_FLOPS = 120e9
AGGREGATOR_STEP_SECONDS = {"cpu": 0.2e-3, "cuda": 0.5e-3}
START_SECONDS = 3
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
class ModelSize:
    parameters: int
    multiplications: int
    activations: int
    layers: int


@cache
def model_size(model: str, stem: str, width: int, image_size: int) -> ModelSize:
    """Totals over the convolutions, per image."""
    architecture = ARCHITECTURES[model]
    kernel, side = (7, strided(image_size, 2)) if stem == "imagenet" else (3, image_size)
    convs = [(3 * kernel**2, width * architecture.width_factor, side)]  # fan-in, outputs, side
    side = strided(side, 2) if stem == "imagenet" else side
    layers = 2
    for _, inputs, channels, stride in architecture.block_shapes(width):
        outputs, before, side = channels * architecture.expansion, side, strided(side, stride)
        block = [(9 * inputs, channels, side), (9 * channels, outputs, side)]
        if architecture.expansion > 1:
            block = [(inputs, channels, before), (9 * channels, channels, side)]
            block.append((channels, outputs, side))
        layers += len(block)
        convs += block + [(inputs, outputs, side)] * (stride > 1 or inputs != outputs)
    return ModelSize(
        parameters=sum(fan_in * outputs for fan_in, outputs, _ in convs),
        multiplications=sum(fan_in * outputs * side**2 for fan_in, outputs, side in convs),
        activations=sum(outputs * side**2 for _, outputs, side in convs),
        layers=layers,
    )


def trains(job: Job) -> bool:
    """Whether the job trains with torch, and so takes a GPU where there is one."""
    if job.rule == "train_aggregator":
        return METHODS[job.settings["method"]].fits_holdout
    return job.rule in ("train_client", "train_global_model")


def estimate(job: Job, device: str) -> Cost:
    """For a client, the cost of one of average size."""
    values = job.settings
    if job.rule == "fetch_weights":
        weights = 4 * model_size(values["model"], values["stem"], values["width"], 32).parameters
        return Cost(10, 1e9 + 4 * weights, weights)
    facts = BUILT_IN.get(values["dataset"], OWN_DATASET)
    train, test = values.get("train_size") or facts.train, values.get("test_size") or facts.test
    data = 3 * values.get("image_size", facts.image_size) ** 2 * (train + test)
    if job.rule in ("download_dataset", "prepare_dataset"):
        return Cost(START_SECONDS + data / 1e7, 2e9 + 4 * data, data)
    if job.rule == "partition_dataset":
        return Cost(START_SECONDS, 5e8, 5 * train)

    clients, held = values.get("clients", 1), train * values["holdout"]
    logits = 4 * facts.classes * (held + test)  # of one model
    checkpoints = (
        math.ceil(values["epochs"] / values["checkpoint_every"]) if "epochs" in values else 1
    )
    own = own_settings(values.get("method", ""), values)
    if job.rule == "ensemble_checkpoints":
        gathered = 2 * clients * logits
        return Cost(START_SECONDS, 5e8 + 4 * gathered + 10 * checkpoints * logits, gathered)
    if job.rule == "train_aggregator":
        steps = (
            own["epochs"] * held / own["batch_size"] if "epochs" in own else own.get("rounds", 0)
        )
        seconds = START_SECONDS + steps * AGGREGATOR_STEP_SECONDS[device]
        return Cost(seconds, (3e9 if own else 5e8) + 4 * clients * logits, 1e5)

    size = model_size(values["model"], values["stem"], values["width"], values["image_size"])
    if "rounds" in own:
        trained, scored = own["rounds"] * own["local_epochs"] * (train - held), own["rounds"] * test
    else:
        trained = values["epochs"] * (train - held) / clients
        scored = (checkpoints + 1) * (held + test) + values["epochs"] * held / clients
    flops = 2 * size.multiplications * (3 * trained + scored)
    seconds = flops / CPU_FLOPS / job.threads
    if device == "cuda":
        step = GPU_STEP_SECONDS + GPU_SECONDS_PER_LAYER * size.layers
        seconds = max(flops / GPU_FLOPS, step * trained / values["batch_size"])
    weights, stored = 4 * size.parameters, (checkpoints + 1) * logits
    memory = (
        3e9 + 3 * data + 12 * weights + 4 * stored + 16 * size.activations * values["batch_size"]
    )
    if job.rule == "train_global_model":
        return Cost(START_SECONDS + seconds, memory, weights)
    copies = 2 + checkpoints * values["keep_checkpoints"]
    return Cost(START_SECONDS + seconds, memory, copies * weights + stored)
