"""Time, memory and disk for a job, from its settings alone. Each stage has its own sum."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from oneshot_fl.config.datasets import BUILT_IN, OWN_DATASET, DatasetFacts
from oneshot_fl.config.heads import HUB_IMAGE_SIZE
from oneshot_fl.config.registry import FROM_WEIGHTS, is_own_model
from oneshot_fl.models.architectures import shape_of
from oneshot_fl.models.sizes import PASSES, Layer, Shape, Size, layers_of, model_size
from oneshot_fl.stages.job import Job
from oneshot_fl.stages.method import Step

# The report's ResNet-18 federation took 2.5 hours for 1.4 million steps, and its ResNet-50 one
# took 4. Steps that small are bound by kernel launches, so their time follows the depth.
GPU_STEP_SECONDS, GPU_SECONDS_PER_LAYER = 4.2e-3, 0.12e-3
GPU_FLOPS = 10e12
CPU_FLOPS = 120e9
START_SECONDS = 3
PROCESS_BYTES = 3e9  # Python, torch and CUDA
STREAM_BYTES = 5e8  # what a CUDA stream keeps for cuDNN, cuBLAS and the batches that it scores
# A Hub model's shape is unknown until it is fetched, so plans assume ViT-B/16 at 224 px.
HUB_BACKBONE, HUB_FEATURES = Size(parameters=86_000_000, multiply_adds=17_500_000_000), 768
HUB_ACTIVATIONS, HUB_LAYERS = 16_000_000, 74
_HUB_TOKENS, _SENTENCE_TOKENS = 197, 16  # a text takes that model's work, token for token
_TRAINED_SHARE = {"full": 1, "lora": 0.02, "classifier": 0.002}  # of the weights, roughly
BASIS = {
    "cuda": "the report's own times (2.5 hours per ResNet-18 federation, 4 per ResNet-50), and "
    f"{GPU_FLOPS / 1e12:.0f} TFLOP/s for larger steps; not measured with this code on a GPU",
    "cpu": f"{CPU_FLOPS / 1e9:.0f} GFLOP/s per core",
}


@dataclass(frozen=True)
class Need:
    """Memory that a job cannot do without. It is counted from shapes, and never rounded up."""

    bytes: float
    what: str
    fix: str
    on_device: bool = False
    """Whether a GPU holds it, where the job has one."""


@dataclass(frozen=True)
class Cost:
    seconds: float
    memory_bytes: float
    """Of the host, with a margin. It is what a cluster reserves and charges for."""
    disk_bytes: float
    gpu_limits: tuple[float, float] = (0, 0)
    """Seconds for the arithmetic, and for launching the steps. The longer is in `seconds`."""
    is_graphed: bool = True
    """Whether a GPU replays its steps as graphs."""
    needs: Sequence[Need] = ()
    """All held at once. A job is refused if they cannot fit."""
    gpu_bytes: float = 0
    """Of a GPU's memory, with a margin."""

    @property
    def leaves_gpu_idle(self) -> bool:
        """Whether its steps are so small, and so quickly queued, that others fit beside them."""
        arithmetic, launches = self.gpu_limits
        return self.is_graphed and launches > arithmetic


@dataclass(frozen=True)
class Work:
    """What a job asks of its device."""

    multiply_adds: float = 0
    passes: float = 0
    """Batches through one network, forward and back."""
    activations: float = 0
    """Values held during the largest step."""
    models: float = 0
    """Copies of the weights that it holds."""
    stored_models: float = 0
    kept_bytes: float = 0
    """Data that passes through the host's memory, if only to be saved."""
    cached_bytes: float = 0
    """Data that stays on the device."""
    is_graphed: bool = True
    stored_bytes: float = 0
    """What it stores besides weights."""
    needs: Sequence[Need] = ()


def _source_behind(job: Job) -> dict[str, Any]:
    """That of its dataset, to which every job's first input leads."""
    while job.after and next(iter(job.inputs)) != "weights":  # only texts begin with those
        job = job.after[0]
    return job.source


class Workload:
    """The sizes that a job's cost follows from. A client is taken to be of average size."""

    def __init__(self, job: Job) -> None:
        self.job, self.settings = job, (run := job.settings)
        source, self.is_from_weights = _source_behind(job), run.model.model == FROM_WEIGHTS
        self.is_own_model = is_own_model(run.model.model) or self.is_from_weights
        facts, vectors = BUILT_IN.get(run.data.dataset, OWN_DATASET), source.get("vectors")
        if sizes := vectors or source.get("sizes"):
            facts = DatasetFacts(sizes["train"], sizes["test"], sizes["classes"])
        self.features = vectors["features"] if vectors else 0
        self.is_counted = facts is not OWN_DATASET
        self.classes, self.clients = facts.classes, run.split.clients
        self.train, self.test = (
            min(size or count, count) if self.is_counted else size or count
            for size, count in (
                (run.data.train_size, facts.train),
                (run.data.test_size, facts.test),
            )
        )
        self.held = self.train * run.split.holdout
        side = run.data.image_size or facts.image_size
        if self.is_from_weights:  # it enlarges the images batch by batch
            own = facts.image_size if run.data.dataset in BUILT_IN else source.get("side")
            side = min(run.data.image_size or HUB_IMAGE_SIZE, own or HUB_IMAGE_SIZE)
        self.tokens = source.get("text", _SENTENCE_TOKENS) if "max_tokens" in run else 0
        self.tokens = min(self.tokens, run.data.max_tokens)
        width = self.features or (self.tokens and run.data.max_tokens)
        self.input_shape = (width,) if width else shape_of(side)
        self.pixel_bytes = math.prod(self.input_shape) * (self.train + self.test)
        self.pixel_bytes *= 4 if width else 1
        self.logit_bytes = 4 * facts.classes * (self.held + self.test)  # of one model

    @property
    def checkpoints(self) -> int:
        return math.ceil(self.settings.training.epochs / self.settings.training.checkpoint_every)

    @cached_property
    def shape(self) -> Shape:
        run = self.settings
        if self.is_own_model:  # its size is unknown without torch, so the default model stands in
            run = run.reset(["stem", "width"]).changed(model="mlp" if self.features else "resnet18")
        return Shape.of(run, self.classes, features=self.features)

    @cached_property
    def size(self) -> Size:
        if not (self.is_from_weights or self.tokens):
            return model_size(self.shape)
        area = ((self.settings.data.image_size or HUB_IMAGE_SIZE) / HUB_IMAGE_SIZE) ** 2
        area = self.tokens / _HUB_TOKENS or area
        work, held = (round(area * each) for each in (HUB_BACKBONE.multiply_adds, HUB_ACTIVATIONS))
        return Size(HUB_BACKBONE.parameters, work, held, HUB_LAYERS)

    @cached_property
    def layers(self) -> list[Layer]:
        """Empty for a plug-in's model, until one that has built it sets them."""
        return [] if self.is_own_model else layers_of(self.shape)

    def lower(self, *keys: str | None) -> str:
        """Advice that names those of these settings that the job has, with their values."""
        own = [f"`{key}` ({self.settings[key]})" for key in keys if key and self.settings.get(key)]
        return f"Lower {' or '.join(own)}" if own else "Use a smaller model or dataset"

    def models(self, count: int) -> list[Need]:
        """The need for this many copies of the weights."""
        if not self.layers:
            return []
        layer = max(self.layers, key=lambda each: each.inputs * each.outputs)
        what = f"{count:,} × {self.size.parameters:,} weights, of which `{layer.name}` has most"
        fix = self.lower(layer.grows_with, "clients" if count > 2 else None)
        return [Need(4 * count * self.size.parameters, what, fix, on_device=True)]

    def step(self, batch: int, key: str) -> list[Need]:
        """The need of a training step, which keeps each layer's outputs for the backward pass."""
        if not self.layers or self.settings.training.freeze:
            return []
        each = self.size.activations * (2 if self.settings.training.precision == "bf16" else 4)
        what = f"the activations of {batch:,} samples, from `{self.layers[0].name}` on"
        return [Need(batch * each, what, self.lower(key, "image_size"), on_device=True)]

    def predictions(self, copies: int) -> list[Need]:
        """The need for this many copies of all the clients' logits."""
        what = f"{self.clients:,} clients' logits for {self.classes:,} classes"
        fix = self.lower("clients", "holdout") + ", or set `test_size`"
        present = self.settings.uploading_clients
        return [Need(copies * present * self.logit_bytes, what, fix)] * self.is_counted

    def training(self, trained: float, scored: float, stored_models: int = 1) -> Work:
        """One model learns from `trained` images, and predicts `scored`."""
        finetune = self.settings.model.finetune
        batch, soup = self.settings.training.batch_size, self.settings.one_shot.soup_members
        multiply_adds = self.size.multiply_adds * (PASSES[finetune] * trained + scored)
        activations = self.size.activations * batch
        models = 12 + 3 * soup + 2 * (self.settings.training.optimizer != "sgd")
        stored = stored_models * _TRAINED_SHARE[finetune]
        work = multiply_adds, trained / batch, activations, models, stored
        samples = int(self.train - self.held) // self.clients if self.is_counted else 1
        needs = self.models(1) + self.step(min(batch, samples), "batch_size")
        return Work(*work, is_graphed=not (soup or self.settings.role.loss), needs=needs)

    def training_alone(self, stored_models: int = 1) -> Work:
        epochs = self.settings.training.epochs
        scored = (self.checkpoints + 1) * (
            self.held + self.test
        ) + epochs * self.held / self.clients
        return self.training(
            epochs * (self.train - self.held) / self.clients, scored, stored_models
        )

    def work_of(self, step: Step, default: Callable[["Workload"], Work] = lambda _: Work()) -> Work:
        """What a method states for its upload or its server's step."""
        return step.call(step.work or default, self.settings, self)

    def cost(self, work: Work, device: str, stored: float = 0) -> Cost:
        """`stored` is the bytes that the job keeps besides weights."""
        seconds, limits = 2 * work.multiply_adds / CPU_FLOPS / self.job.threads, (0.0, 0.0)
        if device == "cuda":
            step = GPU_STEP_SECONDS + GPU_SECONDS_PER_LAYER * self.size.layers
            limits = 2 * work.multiply_adds / GPU_FLOPS, step * work.passes
            seconds = max(limits)
        weights, stored = 4 * self.size.parameters, stored + work.stored_bytes
        memory = PROCESS_BYTES + 3 * self.pixel_bytes + work.models * weights + 4 * stored
        memory += work.kept_bytes
        on_device = 16 * work.activations + work.cached_bytes
        memory += on_device * (device != "cuda")
        gpu_bytes = STREAM_BYTES + self.pixel_bytes + work.models * weights + on_device
        is_graphed = work.is_graphed and not self.is_own_model
        disk = work.stored_models * weights + stored
        return Cost(
            START_SECONDS + seconds, memory, disk, limits, is_graphed, work.needs, gpu_bytes
        )


def estimate(job: Job, device: str) -> Cost:
    return job.stage.cost(job, device)


def cost_of_reading(job: Job, device: str) -> Cost:
    load = Workload(job)
    pixels = load.pixel_bytes
    held = (30 if job.source.get("format") == "table" else 4) * pixels  # each cell is an object
    shape = " × ".join(f"{side:,}" for side in load.input_shape)
    what = f"{load.train + load.test:,} samples of {shape} values, and their copy for saving"
    fix = "Set a lower `image_size` or `train_size`"
    is_decoding = load.is_counted and not job.stage.local  # a download only passes through
    needs = [Need(2 * pixels, what, fix)] * is_decoding
    return Cost(START_SECONDS + held / 4e7, 2e9 + held, pixels, needs=needs)


def cost_of_gathering(job: Job, device: str, copies: int = 0) -> Cost:
    """For a job that reads every client's predictions, and holds `copies` of them all."""
    load = Workload(job)
    gathered = 2 * load.clients * load.logit_bytes
    memory = 5e8 + 4 * gathered + 10 * load.checkpoints * load.logit_bytes
    return Cost(START_SECONDS, memory, gathered, needs=load.predictions(copies))
