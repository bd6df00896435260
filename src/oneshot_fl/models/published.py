"""Finds the ResNet in a published checkpoint, and gives it torchvision's names."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path

from torch import Tensor

from oneshot_fl.config.weights import AS_TORCHVISION
from oneshot_fl.errors import UserError
from oneshot_fl.models.checkpoints import Checkpoint, plain_name, read_checkpoint
from oneshot_fl.models.namings import (
    DETECTRON2,
    NAMINGS,
    PYTORCHCV,
    TORCHVISION,
    TRANSFORMERS,
    Naming,
)

_MAIN_KEYS = ("state_dict.", "model_state_dict.", "model.")
_FOLLOWER = re.compile(r"(?<![a-z])(ema|swa|momentum|target|k|key|shadow|averaged?)(?![a-z])")
_LISTED = 8


@dataclass(frozen=True)
class Candidate:
    """One of the ResNets in a checkpoint."""

    prefix: str
    naming: Naming
    weights: dict[str, Tensor]
    """By torchvision's names."""
    taken: frozenset[str]
    """Their names in the file."""

    @property
    def place(self) -> str:
        return self.prefix.removesuffix(".") or "."

    def equals(self, other: "Candidate") -> bool:
        ours, theirs = self.weights, other.weights
        return ours.keys() == theirs.keys() and all(_same(ours[k], theirs[k]) for k in ours)


def _same(one: Tensor, other: Tensor) -> bool:
    """NaN counts as itself, so that the check for it comes to name the tensor."""
    if one.is_floating_point() and other.is_floating_point():
        one, other = one.nan_to_num(), other.nan_to_num()
    return one.equal(other)


@dataclass(frozen=True)
class PublishedWeights:
    """The weights that were chosen from a checkpoint, and what to tell the user about them."""

    weights: dict[str, Tensor]
    account: list[str]
    """What was matched and dropped."""
    warnings: list[str]
    is_plain: bool
    """Whether the file has nothing but these weights, under torchvision's names."""


def read_published(
    path: Path, choices: Iterable[str] = (), config: Callable[[], Path] | None = None
) -> PublishedWeights:
    """`choices` follow `#` in `weights`. `config` finds a transformers model's config.json."""
    checkpoint, choices = read_checkpoint(path), list(choices)
    networks = _networks(checkpoint.tensors)
    if not networks:
        return _without_resnet(checkpoint)
    named = [choice for choice in choices if choice != AS_TORCHVISION]
    found, warnings = (
        _named(networks, named, path) if named else _by_rule(networks, checkpoint, path)
    )
    if doubt := _doubt(found, checkpoint, config or (lambda: path.with_name("config.json"))):
        if AS_TORCHVISION not in choices:
            raise UserError(
                f"{path} {doubt}. Every tensor would fit, and the features would be wrong. Use "
                "other weights. If you know that these were trained as torchvision's ResNet, on "
                f"RGB images, add `#{AS_TORCHVISION}` to the path under `weights`."
            )
        warnings.append(f"{path} {doubt}. It is used as torchvision's ResNet, as `weights` asks.")
    where = f"under `{found.place}`" if found.prefix else "at the top of the file"
    account = [f"Matched {len(found.weights)} tensors {where}, named as in {found.naming.library}."]
    if dropped := [name for name in checkpoint.tensors if name not in found.taken]:
        account.append(f"Dropped {len(dropped)}: {_by_part(dropped, found.prefix)}.")
    return PublishedWeights(
        found.weights, account, warnings, found.naming is TORCHVISION and not dropped
    )


def _networks(tensors: dict[str, Tensor]) -> list[Candidate]:
    networks = [
        _network(tensors, name.removesuffix(naming.first_block), naming)
        for name in sorted(tensors)
        for naming in NAMINGS
        if f".{name}".endswith(f".{naming.first_block}")
    ]
    return [found for found in networks if "conv1.weight" in found.weights]


def _network(tensors: dict[str, Tensor], prefix: str, naming: Naming) -> Candidate:
    inside = [name.removeprefix(prefix) for name in tensors if name.startswith(prefix)]
    names = {name: new for name in inside if (new := naming.in_torchvision(name))}
    if naming is TORCHVISION:
        # No model uses these, but they are part of the fingerprints that results and sites hold.
        norms = [name.removesuffix("running_var") for name in inside if "running_var" in name]
        idle = ("fc.", *(norm for norm in norms if norm.count(".") == 1))
        names = {name: name for name in inside if name.startswith(idle)} | names
    weights = {new: tensors[prefix + name] for name, new in names.items()}
    return Candidate(prefix, naming, weights, frozenset(prefix + name for name in names))


def _without_resnet(checkpoint: Checkpoint) -> PublishedWeights:
    """The tensors as they are. The model that they are meant for will refuse them."""
    weights = checkpoint.tensors
    for key in _MAIN_KEYS:
        inside = {k.removeprefix(key): v for k, v in weights.items() if k.startswith(key)}
        weights = inside or weights
    libraries = ", ".join(naming.library for naming in NAMINGS)
    account = [f"No ResNet is named here as in {libraries}. It has: {_by_part(weights, '')}."]
    return PublishedWeights(weights, account, [], is_plain=False)


def _spellings(networks: list[Candidate], path: Path) -> str:
    return " or ".join(f"`{path}#{found.place}`" for found in networks[:_LISTED])


def _named(networks: list[Candidate], named: list[str], path: Path) -> tuple[Candidate, list[str]]:
    wanted = plain_name(".".join(named))
    matching = [found for found in networks if found.prefix.removesuffix(".") == wanted]
    matching = matching or [found for found in networks if f".{wanted}." in f".{found.prefix}"]
    if not matching or not all(map(matching[0].equals, matching)):
        raise UserError(
            f"`#{'#'.join(named)}` does not name one network in {path}. "
            f"Set `weights` to {_spellings(networks, path)}."
        )
    return matching[0], []


def _by_rule(
    networks: list[Candidate], checkpoint: Checkpoint, path: Path
) -> tuple[Candidate, list[str]]:
    """The network that the file's makers evaluate, where their custom is known."""
    left, prefix, reason = networks, "", ""
    for key in _MAIN_KEYS:
        if inside := [found for found in left if found.prefix.startswith(prefix + key)]:
            reason = "it is the file's main model" if len(inside) < len(left) else reason
            left, prefix = inside, prefix + key
    if any("dino_loss" in name for name in checkpoint.tensors):
        rule, usual = "DINO evaluates its teacher", [f for f in left if "teacher" in f.prefix]
    else:
        rule = "the other only follows it, as a moving average"
        usual = [found for found in left if not _FOLLOWER.search(found.prefix.lower())]
    if 0 < len(usual) < len(left):
        left, reason = usual, rule
    chosen = left[0]
    if not all(map(chosen.equals, left)):
        raise UserError(
            f"{path} holds {len(networks)} ResNets. Name one: set `weights` (or `--backbone`) to "
            f"{_spellings(networks, path)}."
        )
    if not (others := [found for found in networks if not chosen.equals(found)]):
        return chosen, []
    return chosen, [
        f"{path} holds more than one ResNet. `{chosen.place}` is used, since {reason}. "
        f"For another, set `weights` to {_spellings(others, path)}."
    ]


def _doubt(found: Candidate, checkpoint: Checkpoint, config: Callable[[], Path]) -> str | None:
    """Why the network may compute something else than ours, although its tensors are the same."""
    strides = "put a bottleneck's stride in its first 1×1 convolution"
    if found.naming is DETECTRON2:
        return f"is detectron2's, whose ResNets by default read BGR images and {strides}"
    if found.naming is PYTORCHCV and "layer1.0.conv3.weight" in found.weights:
        return f"is pytorchcv's, whose ResNets {strides} unless their name ends in `b`"
    recipe = checkpoint.texts.get("meta.config", "") + checkpoint.texts.get("meta.cfg", "")
    if re.search(r"""style\s*=\s*['"]caffe""", recipe):
        return f"was trained with `style='caffe'`, whose ResNets read BGR images and {strides}"
    if found.naming is TRANSFORMERS and (file := config()).is_file():
        try:
            own = dict(json.loads(file.read_bytes()))
        except (ValueError, TypeError):
            raise UserError(f"{file} is damaged. Fetch it again.") from None
        usual = {"downsample_in_bottleneck": False, "downsample_in_first_stage": False}
        for key, value in (usual | {"hidden_act": "relu"}).items():
            if own.get(key, value) != value:
                return f"has `{key}: {own[key]}` in its {file.name}, unlike torchvision's ResNet"
    return None


def _by_part(names: Iterable[str], prefix: str) -> str:
    """Such as `head (4), optimizer (62)`: each name up to where it parts from `prefix`."""

    def part(name: str) -> str:
        heads = accumulate(name.split("."), "{}.{}".format)
        return next((head for head in heads if not prefix.startswith(f"{head}.")), name)

    counts = Counter(map(part, names))
    listed = [f"{name} ({count})" for name, count in counts.most_common(_LISTED)]
    return ", ".join(listed + ["…"] * (len(counts) > _LISTED))
