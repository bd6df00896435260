"""The look that the config's `figures` chose, and the labels that readers see for its names."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from oneshot_fl.config.figures import FigureSettings, read_figures
from oneshot_fl.methods import METHODS
from oneshot_fl.report.sharing import shareable_figures
from oneshot_fl.report.study import CollectedStudy
from oneshot_fl.report.study_file import Traits

Figures = Mapping[str, Any] | None
"""The keys of the `figures` section that are set."""


@dataclass(frozen=True)
class Appearance:
    settings: FigureSettings
    methods: Mapping[str, Traits]


_CURRENT: ContextVar[Appearance | None] = ContextVar("appearance", default=None)


def _appearance(figures: Figures, studies: Iterable[CollectedStudy]) -> Appearance:
    methods = {name: Traits.of(method) for name, method in METHODS.items()}
    methods |= {name: traits for study in studies for name, traits in study.methods.items()}
    return Appearance(read_figures(shareable_figures(figures or {})), methods)


def current() -> Appearance:
    return _CURRENT.get() or _appearance(None, [])


@contextmanager
def shown_as(figures: Figures, studies: Iterable[CollectedStudy]) -> Iterator[None]:
    token = _CURRENT.set(_appearance(figures, studies))
    try:
        yield
    finally:
        _CURRENT.reset(token)


_AXES = {"alpha": "α", "affinity": "affinity λ"}
_VALUES = {
    "weights": {"random": "Random", "imagenet": "Pre-trained"},
    "model": {f"resnet{depth}": f"ResNet-{depth}" for depth in (8, 10, 18, 26, 50)}
    | {"mixed": "Mixed depths"},
    "dataset": {
        "digits": "Digits",
        "mnist": "MNIST",
        "fashion_mnist": "Fashion-MNIST",
        "cifar10": "CIFAR-10",
        "cifar100": "CIFAR-100",
        "svhn": "SVHN",
        "tiny_imagenet": "Tiny-ImageNet",
    },
    "checkpoint": {"final": "Final", "best_local": "Best local", "learned": "Learned"},
    "regularizer": {
        "base": "Base",
        "layer_lr_decay": "Layer-wise LR decay",
        "layer_weight_decay": "Layer-wise weight decay",
        "freeze": "Freezing",
    },
}


def axis_label(axis: str) -> str:
    return _AXES.get(axis, axis)


def nameable(runs: Iterable[Mapping[str, object]]) -> set[str]:
    """What `figures.labels` and `figures.colours` may name, given the columns of these runs."""
    values = {value for columns in runs for value in columns.values() if isinstance(value, str)}
    names = {value for value in values if not re.fullmatch(r"[-+.\de]*", value)}
    return {*METHODS, *names, *(value for known in _VALUES.values() for value in known)}


def paper_name(method: str) -> str:
    traits = current().methods.get(method)
    return (traits and traits.label) or method


def name_in(axis: str, value: str) -> tuple[str, str]:
    """The name by which the config knows this value, and the rest of it.

    A paper's arm, such as `FuseFL K = 4`, starts with the paper's name for its method.
    """
    for method in current().methods if axis == "arm" else ():
        if found := re.fullmatch(f"{re.escape(paper_name(method))}((?: K = |, ).*|)", value):
            return method, found[1]
    return value, ""


def _own_label(axis: str, value: str) -> str | None:
    name, rest = name_in(axis, value)
    if chosen := current().settings.labels.get(name):
        return chosen + rest
    return _VALUES.get(axis, {}).get(value)


def value_label(axis: str, value: str) -> str:
    return (_own_label(axis, value) or value) if value else "n/a"


def method_label(method: str, otherwise: str | None = None) -> str:
    return _own_label("method", method) or otherwise or method


def cell_label(cell: Mapping[str, str]) -> str:
    """Such as `ResNet-18, α = 0.1`. A value that explains itself goes without its axis."""
    return ", ".join(
        _own_label(axis, value) or f"{axis_label(axis)} = {value_label(axis, value)}"
        for axis, value in cell.items()
    )


def clipped(name: str) -> str:
    return name if len(name) <= 18 else f"{name[:17]}…"
