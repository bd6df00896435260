"""The settings of one run, grouped by the stage that first needs them.

A result's name holds only the settings that differ from `first_defaults.json`, so a new setting
renames nothing, and a changed default renames what used it. `plan.defaults` has the defaults that
depend on other settings.
"""

from typing import Annotated, Literal

from pydantic import Field

from oneshot_fl.config.base import NUMBER, Integer, Real, Section
from oneshot_fl.config.datasets import MAX_CLIENTS
from oneshot_fl.config.registry import (
    FROM_WEIGHTS,
    MODELS,
    PARTITION_KEYS,
    PARTITIONS,
    listed,
    one_of,
)

Schedule = Literal["cosine", "cosine_to_zero", "constant", "linear"]
Augment = Literal["auto", "none", "crop", "crop_flip", "rotate_flip"]
Corruption = Literal["none", "mixed", "noise", "blur", "contrast", "brightness", "rotation"]
Normalize = Literal["half", "imagenet", "none"]


class DataSettings(Section):
    dataset: str = "cifar10"
    """A built-in dataset, or a name under `datasets`."""
    train_size: Annotated[int, Field(ge=1), NUMBER] | None = None
    """Size of a stratified random subset of the training set. Unset: all of it."""
    test_size: Annotated[int, Field(ge=1), NUMBER] | None = None
    """Size of a stratified random subset of the test set. Unset: all of it."""
    image_size: Annotated[int, Field(ge=16, le=512), NUMBER] | None = None
    """Side of the images in pixels. Unset: 32, or 64 for Tiny-ImageNet. A head's backbone and
    `from_weights` have their own."""
    max_tokens: Integer = Field(128, ge=4, le=32_768)
    """A longer text loses its end, as does one that is longer than its model takes."""


class SplitSettings(Section):
    clients: Integer = Field(20, ge=1, le=MAX_CLIENTS)
    """Number of clients. With `partition: natural`, the data decides."""
    partition: Annotated[str, one_of(PARTITIONS), listed(PARTITIONS)] = "dirichlet"
    """How samples are dealt to clients. `natural`: as the dataset's `client` column says. That is
    the default for such data, unless `alpha` or another number of `clients` is set."""
    alpha: Real = Field(0.1, gt=0)
    """Dirichlet concentration: 0.05 is very skewed, 1 is mild, 100 is even. It skews the classes
    under `dirichlet`, and the clients' sizes under `quantity`."""
    shards_per_client: Integer = Field(2, ge=1)
    """Under `shards`: how many equal runs of the class-sorted samples each client gets."""
    seed: Integer = Field(90, ge=0, lt=2**32)
    """Seeds the split, the initial weights, the batches and the augmentation."""
    holdout: Real = Field(0.1, ge=0, lt=1)
    """Share of each client's samples kept out of training, to validate and to fit aggregators."""
    spurious_clients: Integer = Field(0, ge=0)
    """This many clients, from the first on, have a shape that reveals the label on each image."""
    corruption: Corruption = "none"
    """Feature skew. `mixed`: clients' images are corrupted in up to five ways. One of those ways:
    they have up to five strengths of it. Test images are dealt to the same corruptions."""
    corruption_strength: Real = Field(0.5, gt=0, le=1)
    """The strength of each corruption under `mixed`, and otherwise the highest."""
    label_noise: Real = Field(0.0, ge=0, le=1)
    """Share of a noisy client's samples, with its hold-out, whose label is another class."""
    noisy_clients: Annotated[int, Field(ge=0), NUMBER] | None = None
    """How many clients, drawn by the seed, have `label_noise`. Unset: all of them."""


class ModelSettings(Section):
    model: Annotated[str, one_of(MODELS), listed(MODELS)] = "resnet18"
    """The clients' network. `mixed`: ResNet-10, -18, -26, -10 and -26, in turn. `lenet` and
    `cnn` have one shape, and ignore `stem`, `width` and `norm`. `mlp` is the default for vectors,
    and pre-trained `weights` bring the ResNet that they name. `from_weights`: the network of
    transformers or timm that `weights` names, with its own preprocessing and a new classifier."""
    stem: Literal["imagenet", "cifar"] = "imagenet"
    """`imagenet`: 7×7, stride 2, then pooling. `cifar`: 3×3, stride 1, as ResNet-8 always has."""
    width: Integer = Field(64, ge=1, le=512)
    """Channels of the first group of blocks. ResNet-8 has twice as many. For `mlp`, the units of
    each of its two hidden layers."""
    norm: Literal["group", "batch", "frozen_batch"] = "group"
    """`frozen_batch` keeps the starting statistics, and still trains the scale and shift. It is
    the default for weights that have BatchNorm, and `batch` is for methods that need it."""
    weights: str = "random"
    """`random`, `imagenet`, a Hub id (`owner/name[@revision]`), `torchvision/NAME`, a file, or a
    name under `pretrained`. A head and `from_weights` take any model of transformers or timm, by
    Hub id or as a folder. A head defaults to `timm/resnet18.a1_in1k`, and any method on text
    to `sentence-transformers/all-MiniLM-L6-v2`."""
    finetune: Literal["full", "lora", "classifier"] = "full"
    """What trains in a pre-trained model, and so what a client stores and uploads: all of it but a
    text model's embeddings, low-rank updates and the classifier, or the classifier alone."""
    lora_rank: Integer = Field(8, ge=1, le=1024)
    """The rank of each update under `finetune: lora`."""
    rescale: Annotated[float, Field(gt=0), NUMBER] | None = None
    """Sets each pre-trained convolution's norm to this multiple of a fresh one's."""
    same_init: bool = False
    """Whether all clients draw the same random weights. They do if a method merges weights."""

    @property
    def builds_on_weights(self) -> bool:
        """Whether only what trains is stored, so that a model needs its `weights` to be whole."""
        return self.model == FROM_WEIGHTS or self.finetune != "full"


class StepSettings(Section):
    """How a batch is made, and what one step does with it."""

    normalize: Normalize = "half"
    """`half`: mean and deviation 0.5. `imagenet`: ImageNet's. `none`: pixels stay in [0, 1].
    Pre-trained `weights` default to their own."""
    augment: Augment = "auto"
    """`auto`: `crop_flip` for CIFAR, `rotate_flip` for Tiny-ImageNet, otherwise `none`."""
    batch_size: Integer = Field(16, ge=1)
    """Samples per step."""
    optimizer: Literal["sgd", "adam", "adamw"] = "sgd"
    """The clients' optimizer. `adam` adds the weight decay to the gradient, and `adamw` shrinks
    the weights apart from it. Both ignore `momentum`."""
    momentum: Real = Field(0.0, ge=0, lt=1)
    """SGD momentum."""
    weight_decay: Real = Field(0.0, ge=0)
    """Weight decay of the first layer."""
    layer_lr_decay: Real = Field(1.0, gt=0, le=1)
    """Each layer trains at this multiple of the next one's rate."""
    classifier_lr_factor: Real = Field(1.0, gt=0)
    """The classifier trains at this multiple of `lr`. With Adam, for `from_weights` and for LoRA,
    it defaults to what gives the classifier a rate of 0.01."""
    layer_weight_decay: Real = Field(1.0, gt=0, le=1)
    """Each layer's weight decay is this multiple of the previous one's."""
    freeze: Real = Field(0.0, ge=0, lt=1)
    """Share of the layers, from the input on and rounded down, that does not train."""
    affinity: Real = Field(0.0, ge=0)
    """Weight of the squared distance to the starting weights, added to the loss."""
    precision: Literal["fp32", "tf32", "bf16"] = "fp32"
    """Precision of the forward and backward passes. Weights stay in fp32. `tf32` is fp32 with
    TensorFloat-32 matrix products, and needs an A100 or newer."""


class TrainingSettings(StepSettings):
    epochs: Integer = Field(500, ge=1, le=100_000)
    """Passes over a client's samples."""
    lr: Real = Field(0.0025, gt=0)
    """Starting learning rate. Adam defaults to 0.001, or for pre-trained `weights` to 0.0001,
    0.001 or 0.01 as `finetune` is `full`, `lora` or `classifier`."""
    schedule: Schedule = "cosine"
    """`cosine` lowers the rate each epoch, toward 0.4 × its start; `cosine_to_zero` toward 0.
    `linear` raises it from 0 over the first tenth of the steps, and then lowers it to 0."""
    checkpoint_every: Integer = Field(20, ge=1)
    """Epochs between stored predictions. The last epoch is always a checkpoint."""
    keep_checkpoints: bool = False
    """Whether to store weights at every checkpoint, not only the final and best-local ones."""


class OneShotSettings(Section):
    """For a client that trains alone from start to end."""

    softmax: Literal["all", "present", "balanced"] = "all"
    """The classes in the loss. `present`: only those that the client trains on. `balanced`: the
    same, each logit raised by the log of its class's share."""
    soup_members: Integer = Field(0, ge=0, le=16)
    """Models that a client trains in turn and averages with its start. They share `epochs`."""
    soup_affinity: Real = Field(3.0, ge=0)
    """Weight of a member's distance to the start, added to the loss."""
    soup_diversity: Real = Field(3.0, ge=0)
    """Weight of its mean distance to the models before it, taken off the loss."""


class EnsembleSettings(Section):
    checkpoint: Literal["final", "best_local", "learned"] = "final"
    """Which model each client uploads: its last, its first best on its own hold-out, or the one
    that a network picks, having learned from the federations of other seeds."""
    selector_first_seed: Integer = Field(90, ge=0, lt=2**32 - 100)
    """The first of the seeds that `checkpoint: learned` learns from."""
    selector_seeds: Integer = Field(3, ge=1, le=100)
    """How many seeds in a row it learns from. The run's own is left out."""
    absent_clients: Integer = Field(0, ge=0)
    """How many clients, drawn by the seed, never upload. Changing it trains no client again."""


class ExecutionSettings(Section):
    """Settings that are no part of a result's name."""

    threads: Integer = Field(1, ge=1, le=1024)
    """CPU threads per training job. Changing it re-runs nothing."""


class StudentSettings(Section):
    """What the distillation loop needs. A method that distils adds its own to these."""

    epochs: Integer = Field(200, ge=1, le=100_000)
    """The student's epochs. It is scored after each."""
    batch_size: Integer = Field(256, ge=2)
    """Images per step."""
    lr: Real = Field(0.1, gt=0)
    """The student's starting rate."""
    temperature: Real = Field(20.0, gt=0)
    """Softens the ensemble's and the student's predictions."""


def keys_of(*groups: type[Section]) -> frozenset[str]:
    return frozenset(key for group in groups for key in group.model_fields)


DATA_KEYS = keys_of(DataSettings)
SPLIT_KEYS = DATA_KEYS | keys_of(SplitSettings)
SKEW_KEYS = frozenset({"corruption", "corruption_strength", "label_noise", "noisy_clients"})
BACKBONE_KEYS = frozenset({"weights", "model", "stem", "width"})
TRAINING_KEYS = SPLIT_KEYS | keys_of(ModelSettings, TrainingSettings)
POOLED_KEYS = TRAINING_KEYS - PARTITION_KEYS - {"clients", "partition", "spurious_clients"}
POOLED_KEYS -= SKEW_KEYS | {"same_init", "keep_checkpoints"}
CLIENT_KEYS = TRAINING_KEYS | keys_of(OneShotSettings)
