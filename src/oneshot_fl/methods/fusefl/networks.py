"""FuseFL's networks: the clients' modules side by side, and one client's training behind them."""

import copy
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Self, cast

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from oneshot_fl.config.run_settings import RunSettings
from oneshot_fl.config.settings import ModelSettings
from oneshot_fl.data.messages import Progress
from oneshot_fl.data.seeds import generator
from oneshot_fl.errors import UserError
from oneshot_fl.methods.fusefl.settings import fusion_of, narrowed
from oneshot_fl.models.architectures import client_model, module_spans, stage_epochs
from oneshot_fl.models.build import Module, draw_defaults, empty_model, load_weights
from oneshot_fl.models.networks import Network
from oneshot_fl.models.resnet import ResNet
from oneshot_fl.store.results import Arrays, Result
from oneshot_fl.store.resume import Resume
from oneshot_fl.training.federation import Federation
from oneshot_fl.training.frozen import frozen_features
from oneshot_fl.training.loop import LabelledInputs, Trainer, check_finite, placed, predict
from oneshot_fl.training.optimizers import scheduled


class Stem(nn.Module):
    def __init__(self, resnet: ResNet) -> None:
        super().__init__()
        self.conv1, self.bn1, self.large = resnet.conv1, resnet.bn1, resnet.large_stem

    def forward(self, x: Tensor) -> Tensor:
        x = self.bn1(self.conv1(x)).relu_()
        return F.max_pool2d(x, 3, stride=2, padding=1) if self.large else x


class Pooling(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.mean((2, 3))


def units_of(resnet: ResNet) -> list[nn.Module]:
    """A ResNet as units that can be cut apart and share its weights: stem, blocks and pooling."""
    return [Stem(resnet), *(block for group in resnet.groups for block in group), Pooling()]


def channels_after(unit: nn.Module) -> int:
    return [module for module in unit.modules() if isinstance(module, nn.Conv2d)][-1].out_channels


def folded(model: Module) -> Module:
    """A copy with each frozen BatchNorm folded into its convolution, to save a pass over the maps.

    It takes an evaluating ResNet or its parts, which list each norm after its input.
    """
    model = copy.deepcopy(model)
    for parent in list(model.modules()):
        for (conv_name, conv), (norm_name, norm) in pairwise(list(parent.named_children())):
            if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                parent.add_module(conv_name, fuse_conv_bn_eval(conv, norm))
                parent.add_module(norm_name, nn.Identity())
    return model


class Part(nn.Module):
    """One client's module for one stage. Its adapter, if it has one, freezes with it."""

    def __init__(self, adapter: nn.Module, units: list[nn.Module]) -> None:
        super().__init__()
        self.adapter, self.units = adapter, nn.Sequential(*units)

    def forward(self, x: Tensor) -> Tensor:
        return self.units(self.adapter(x))


class SideBySide(nn.Module):
    """Every client's modules for the first stages. Its output is what the next adapter gets."""

    def __init__(self, stages: list[list[Part]], concatenate: bool) -> None:
        super().__init__()
        self.stages = nn.ModuleList(nn.ModuleList(parts) for parts in stages)
        self.parts, self.concatenate = stages, concatenate

    def merged(self, x: Tensor, stages: int) -> Tensor:
        for parts in self.parts[:stages]:
            outputs = [part(x) for part in parts]
            x = torch.cat(outputs, 1) if self.concatenate else _sum(outputs) / len(outputs)
        return x

    def forward(self, x: Tensor) -> Tensor:
        return self.merged(x, len(self.parts))


class Fused(SideBySide):
    """The deployed model: all stages, the clients' features summed, and one classifier."""

    def __init__(self, stages: list[list[Part]], concatenate: bool, fc: nn.Linear) -> None:
        super().__init__(stages, concatenate)
        self.fc = fc

    def features(self, x: Tensor) -> Tensor:
        x = self.merged(x, len(self.parts) - 1)
        return _sum([part(x) for part in self.parts[-1]])

    def forward(self, x: Tensor) -> Tensor:
        return self.fc(self.features(x))


def _sum(outputs: list[Tensor]) -> Tensor:
    return sum(outputs[1:], outputs[0])


class Branch(Network):
    """What a client trains in a stage: that stage's module, its later ones and its classifier."""

    def __init__(self, resnet: ResNet, parts: list[Part], stage: int) -> None:
        super().__init__()
        self.parts = nn.ModuleDict({str(k): parts[k] for k in range(stage, len(parts))})
        self.fc = resnet.fc
        own = set(self.modules())
        self._layers = [[m for m in layer if m in own] for layer in resnet.layers()]
        self._layers[-1].append(parts[stage].adapter)  # new, so it trains as the classifier does

    def layers(self) -> list[list[nn.Module]]:
        """The whole network's layers, so that each keeps its depth. Frozen ones are empty."""
        return self._layers

    def forward(self, x: Tensor) -> Tensor:
        for part in self.parts.values():
            x = part(x)
        return self.fc(x)


@dataclass(frozen=True)
class Blueprint:
    """The shape of a fused federation. Stages count from 0."""

    model: ModelSettings
    classes: int
    image_size: int
    clients: int
    stages: int
    concatenate: bool

    @classmethod
    def of(cls, run: RunSettings, classes: int) -> Self:
        own, size = fusion_of(run), run.data.image_size
        assert size
        concatenate = own.adapter != "average"
        return cls(narrowed(run).model, classes, size, run.split.clients, own.stages, concatenate)

    def _empty(self, client: int) -> ResNet:
        settings = self.model.model_copy(update={"model": client_model(self.model.model, client)})
        return empty_model(settings, self.classes, self.image_size)

    def _parts(self, resnet: ResNet, adapted: Collection[int]) -> list[Part]:
        units, parts = units_of(resnet), []
        for stage, span in enumerate(module_spans(resnet.name, self.stages)):
            adapter: nn.Module = nn.Identity()
            if stage and self.concatenate and stage in adapted:
                channels = channels_after(units[span.start - 1])
                adapter = nn.Conv2d(self.clients * channels, channels, 1, device="meta")
            parts.append(Part(adapter, units[span]))
        return parts

    def first_branch(self, start: ResNet) -> Branch:
        return Branch(start, self._parts(start, ()), 0)

    def branch(
        self, client: int, stage: int, kept: Mapping[str, np.ndarray], draw: np.random.Generator
    ) -> Branch:
        """The modules that a client `kept` from the stage before, behind a new adapter."""
        resnet = self._empty(client)
        parts = self._parts(resnet, [stage])
        adapter = draw_defaults(parts[stage].adapter, draw).state_dict()
        new = {f"parts.{stage}.adapter.{name}": value.numpy() for name, value in adapter.items()}
        return load_weights(Branch(resnet, parts, stage), {**kept, **new})

    def _stages(self, count: int) -> list[list[Part]]:
        each = [self._parts(self._empty(c), range(count))[:count] for c in range(self.clients)]
        return [list(parts) for parts in zip(*each, strict=True)]

    def prefix(self, stages: int, weights: Mapping[str, np.ndarray]) -> SideBySide:
        """Everyone's frozen modules of the first `stages` stages."""
        prefix = SideBySide(self._stages(stages), self.concatenate)
        return load_weights(prefix, weights).requires_grad_(False).eval()

    def fused(self, weights: Mapping[str, np.ndarray]) -> Fused:
        fused = Fused(self._stages(self.stages), self.concatenate, self._empty(0).fc)
        return load_weights(fused, weights).requires_grad_(False).eval()


def load_fused(path: Path | str) -> Fused:
    """The deployed model in a `fusefl` result's `final.safetensors`, ready to predict."""
    stored = Result(path)
    if stored.info.get("settings", {}).get("method") != "fusefl":
        raise UserError(f"{path} is not a fused model. Give a `fusefl` run's final.safetensors.")
    blueprint = Blueprint.of(RunSettings(stored.info["settings"]), len(stored.info["classes"]))
    return blueprint.fused(stored.under(""))


@dataclass(frozen=True)
class StageResult:
    upload: Arrays
    """This stage's module, under its names in the fused model. The last adds the classifier."""
    kept: Arrays
    """The later modules and the classifier, which stay with the client."""
    losses: np.ndarray


def train_branch(
    federation: Federation, client: int, stage: int, shared: Arrays, kept: Arrays, resume: Resume
) -> StageResult:
    """`shared` holds everyone's modules of the earlier stages, and `kept` this client's others."""
    settings = federation.settings.training
    blueprint = Blueprint.of(federation.settings, federation.classes)
    images = federation.training_set(client)
    samples: LabelledInputs = images
    if stage == 0:
        branch = blueprint.first_branch(cast(ResNet, federation.starting_model(client)))
    else:
        draw = generator(federation.settings.split.seed, "adapter", client, stage)
        branch = blueprint.branch(client, stage, kept, draw)
        prefix = placed(
            folded(blueprint.prefix(stage, shared)), federation.device, settings.precision
        )
        samples = frozen_features(prefix, images, settings)
    trainer = Trainer(branch, settings, federation.device)

    epochs = stage_epochs(settings.epochs, blueprint.stages, stage)
    losses, epochs_done = torch.zeros(len(epochs), dtype=torch.float64), torch.tensor(0)
    resume.track(trainer.state() | {"losses": losses, "epochs_done": epochs_done})
    progress = Progress("epoch", len(epochs))
    for index in range(int(epochs_done), len(epochs)):
        lr = scheduled(settings.lr, settings.schedule, epochs[index], settings.epochs)
        order = federation.batch_order(client, epochs[index])
        loss = float(trainer.train_epoch(samples, lr, order, resume.save_if_due))
        losses[index] = check_finite(loss, f"the loss in epoch {epochs[index] + 1}", "lr")
        epochs_done += 1
        progress.update(index + 1, f"loss {loss:.4f}")

    own, upload, rest = f"parts.{stage}.", {}, {}
    for name, value in branch.state_dict().items():
        if name.startswith(own):
            upload[f"stages.{stage}.{client}.{name.removeprefix(own)}"] = value.cpu().numpy()
        else:
            rest[name] = value.cpu().numpy()
    if stage == blueprint.stages - 1:
        upload, rest = upload | rest, {}
    return StageResult(upload, rest, losses.numpy())


def summed_features(federation: Federation, client: int, weights: Arrays) -> tuple[np.ndarray, ...]:
    """What the whole fused model makes of a client's training images, and their labels."""
    blueprint = Blueprint.of(federation.settings, federation.classes)
    images, precision = federation.training_set(client), federation.settings.training.precision
    model = placed(blueprint.fused(weights), federation.device, precision)
    features = predict(model.features, images, precision)
    check_finite(float(features.abs().max()), "the largest feature", "lr")
    return features.cpu().numpy(), images.labels.cpu().numpy()
