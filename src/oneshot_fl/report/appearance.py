"""The look that the config's `figures` chose, and the one label of each name that readers see."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any

from oneshot_fl.config.figures import FigureSettings, read_figures
from oneshot_fl.config.keys import BUILT_IN_DEFAULTS
from oneshot_fl.methods import METHODS
from oneshot_fl.report.csvfile import as_text
from oneshot_fl.report.sharing import shareable_figures
from oneshot_fl.report.study import CollectedStudy
from oneshot_fl.report.study_file import Traits

Figures = Mapping[str, Any] | None
"""The keys of the `figures` section that are set."""


@dataclass(frozen=True)
class Appearance:
    settings: FigureSettings
    methods: Mapping[str, Traits]
    ambiguous: set[str]
    """The fields that several methods of one study vary, such as `scale`."""


_CURRENT: ContextVar[Appearance | None] = ContextVar("appearance", default=None)


def _appearance(figures: Figures, studies: Iterable[CollectedStudy]) -> Appearance:
    methods, ambiguous = {name: Traits.of(method) for name, method in METHODS.items()}, set[str]()
    for study in studies:
        for name, traits in study.methods.items():  # it may have been stored without a label
            methods[name] = replace(traits, label=traits.label or methods.get(name, traits).label)
        fields = Counter(axis.rpartition(".")[2] for axis in study.axes)
        ambiguous |= {field for field, count in fields.items() if count > 1}
    return Appearance(read_figures(shareable_figures(figures or {})), methods, ambiguous)


def current() -> Appearance:
    return _CURRENT.get() or _appearance(None, [])


@contextmanager
def shown_as(figures: Figures, studies: Iterable[CollectedStudy]) -> Iterator[None]:
    token = _CURRENT.set(_appearance(figures, studies))
    try:
        yield
    finally:
        _CURRENT.reset(token)


MEASURE_LABELS = {
    "accuracy": "test accuracy (%)",
    "change": "change in accuracy (points)",
    "balanced_accuracy": "balanced accuracy (%)",
    "worst_group_accuracy": "worst group’s accuracy (%)",
    "accuracy_best_on_test": "best epoch’s test accuracy (%)",
    "holdout_score": "hold-out score",
    "skew": "skew (%)",
    "upload_bytes": "upload",
    "download_bytes": "download",
    "total_bytes": "upload and download",
    "rounds": "rounds",
    "seconds": "training time (s)",
    "parameters": "parameters",
    "inference_macs": "MACs per prediction",
    "training_macs": "MACs of training",
}
CURVES = {  # each with its own label, and that of its steps
    "test_accuracy": ("test accuracy (%)", "epoch or round"),
    "ensemble_accuracy": ("test accuracy (%)", "local epoch"),
    "client_loss": ("training loss", "local epoch"),
    "client_accuracy": ("hold-out accuracy (%)", "local epoch"),
    "synthesis_loss": ("images’ whole loss", "epoch"),
    "statistics_loss": ("BN loss per client", "epoch"),
    "label_loss": ("cross-entropy", "epoch"),
    "student_agreement": ("agreement (%)", "epoch"),
    "input_information": ("I(H;X) (nats per pixel)", "unit"),
    "label_information": ("I(H;Y) (nats)", "unit"),
    "separability": ("linear probe’s accuracy (%)", "unit"),
}
_AXES = MEASURE_LABELS | {name: label for name, (label, _) in CURVES.items()}
_AXES |= {"alpha": "α", "affinity": "affinity λ", "lr": "learning rate", "epochs": "local epochs"}
_AXES |= {"train_size": "training samples", "spurious_clients": "clients with stamped images"}
_BUILT_IN_FIELDS = {"lr": "learning rate", "stages": "K", "epsilon": "ε", "hidden": "hidden units"}
_BUILT_IN_FIELDS |= {"of": "model"}
_VALUES = {
    "weights": {"random": "Random", "imagenet": "Pre-trained"},
    "model": {f"resnet{depth}": f"ResNet-{depth}" for depth in (8, 10, 18, 26, 50)}
    | {"mixed": "Mixed depths", "cnn": "CNN", "lenet": "LeNet", "mlp": "MLP"},
    "dataset": {"digits": "Digits", "mnist": "MNIST", "fashion_mnist": "Fashion-MNIST"}
    | {"cifar10": "CIFAR-10", "cifar100": "CIFAR-100", "svhn": "SVHN"}
    | {"tiny_imagenet": "Tiny-ImageNet", "banking77": "BANKING77"},
    "checkpoint": {"final": "Final", "best_local": "Best local", "learned": "Learned"},
    "regularizer": {"base": "Base", "freeze": "Freezing", "layer_lr_decay": "Layer-wise LR decay"}
    | {"layer_weight_decay": "Layer-wise weight decay", "frozen_batch": "Frozen BatchNorm"}
    | {"rescale": "Rescaled", "present_softmax": "Present softmax"}
    | {"balanced_softmax": "Balanced softmax"},
    "epsilon": {"unset": "No noise"},
    "calibrate": {"false": "Not calibrated", "true": "Calibrated"},
}


def nameable(runs: Iterable[Mapping[str, object]]) -> set[str]:
    """What `figures.labels` and `figures.colours` may name, given the columns of these runs."""
    pairs = {pair for columns in runs for pair in columns.items()}
    names = {v for _, v in pairs if isinstance(v, str) and not re.fullmatch(r"[-+.\de]*", v)}
    names |= {name for key, v in pairs for name in (key, f"{key}={as_text(v) or 'unset'}")}
    return {*METHODS, *_AXES, *names, *(value for known in _VALUES.values() for value in known)}


def axis_label(axis: str, *, with_method: bool = True) -> str:
    """Of a setting, a measure or a curve, as it stands within a sentence."""
    if label := current().settings.labels.get(axis) or _AXES.get(axis):
        return label
    method, _, field = axis.rpartition(".")
    if method not in current().methods:
        return axis.replace("_", " ") if axis in BUILT_IN_DEFAULTS else axis
    words = _BUILT_IN_FIELDS.get(field, field) if axis in BUILT_IN_DEFAULTS else field
    is_unclear = with_method and (field in BUILT_IN_DEFAULTS or field in current().ambiguous)
    return f"{method_label(method)} " * is_unclear + words.replace("_", " ")


def capitalized(text: str) -> str:
    """A Greek letter or a one-letter symbol keeps its case."""
    return text[0].upper() + text[1:] if re.match("[a-z]{2}", text) else text


def _own_label(axis: str, value: str) -> str | None:
    labels, traits = current().settings.labels, current().methods.get(value)
    if chosen := labels.get(f"{axis}={value}") or labels.get(value):
        return chosen
    if axis == "method":
        return (traits and traits.label) or value
    field = axis.rpartition(".")[2] if axis in BUILT_IN_DEFAULTS else axis
    return _VALUES.get(field, {}).get(value)


def value_label(axis: str, value: str) -> str:
    return (_own_label(axis, value) or value) if value else "n/a"


def method_label(method: str) -> str:
    return value_label("method", method)


def cell_label(cell: Mapping[str, str]) -> str:
    """Such as `ResNet-18, α = 0.1`. A value that explains itself goes without its setting."""
    return ", ".join(
        _own_label(axis, value) or f"{axis_label(axis, with_method='method' not in cell)} = {value}"
        for axis, value in cell.items()
        if value
    )


def key_label(axes: Sequence[str], key: Sequence[str], *, named: bool = False) -> str:
    """A name explains itself, and a number only where its setting is `named` beside it."""
    if len(axes) == 1:
        label = value_label(axes[0], key[0])
        is_bare = label == key[0] and (axes[0] in BUILT_IN_DEFAULTS or "." in axes[0])
        if named or not is_bare:
            return label
    return cell_label(dict(zip(axes, key, strict=True)))


def clipped(name: str) -> str:
    return name if len(name) <= 18 else f"{name[:17]}…"
