"""The top level of a config file."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PrivateAttr, field_validator

from oneshot_fl.config.base import NUMBER, Real, Section
from oneshot_fl.config.figures import FigureSettings
from oneshot_fl.config.reading import ReadOptions
from oneshot_fl.config.targets import Target, TargetName

PLACEHOLDER = r"[{}]|<[a-z][a-z0-9_]*>"
"""What Snakemake fills in wherever it stands in a path: a wildcard, or a path variable."""


def _number_as_name(value: Any) -> Any:
    """A folder may be called `2024`."""
    return str(value) if isinstance(value, int | float) and not isinstance(value, bool) else value


TypedPath = Annotated[Path, BeforeValidator(_number_as_name)]


class DatasetSource(ReadOptions):
    path: TypedPath
    """A file or folder, relative to the working directory."""
    format: (
        Literal["folders", "idx", "cifar", "svhn", "tiny_imagenet", "manifest", "npz", "table"]
        | None
    ) = None
    """Unset: detected from the files."""


class SpecialCase(Section):
    where: dict[str, Any] = Field(min_length=1)
    """Settings, or `method`, each with the value or the list of values that it must have."""
    set: dict[str, Any] = Field(min_length=1)
    """Settings of the runs that match."""
    optional: bool = False
    """Whether it may match no run without a warning, as when an overlay narrows the study."""


class Study(Section):
    recipe: dict[str, Any] = {}
    """Settings that replace the built-in defaults in this study. Even `defaults` wins over them."""
    set: dict[str, Any] = {}
    """Settings that hold for the whole study."""
    vary: dict[str, Any] = {}
    """Axes of the grid: a setting with a list of values, or a name with bundles of settings."""
    tune: dict[str, Any] = {}
    """Candidates, written as in `vary`. Each cell keeps the one that is best on hold-out data."""
    special_cases: list[SpecialCase] = []
    """Settings for some of the runs only. They win over `set`, and a later case over an earlier."""
    methods: list[str] = Field(min_length=1)
    """The methods to run in every cell."""

    @field_validator("methods", mode="before")
    @classmethod
    def _one_or_many(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value


class Config(Section):
    results_dir: TypedPath = Path("results")
    """Where everything a run writes goes."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """`auto` is CUDA on a cluster or where there is an NVIDIA GPU, otherwise the CPU."""
    clients_per_job: Annotated[int, Field(ge=1, le=64), NUMBER] | None = None
    """Clients that train at once in one job. Unset, those with small steps share a GPU."""
    save_every_seconds: Real = Field(300, ge=0)
    """How often a long job saves its state for resuming."""
    keep_old_results: bool = False
    """Whether results made by other versions of the code still count."""
    if_hub_unreachable: Literal["stop", "skip"] = "stop"
    """`skip` leaves out the runs whose Hub weights cannot be fetched, and marks them missing."""
    run: list[str] = []
    """The studies to build."""
    plugins: list[str] = []
    """Your own methods, models, partitions and figures: `.py` files or modules. They are run."""
    datasets: dict[str, DatasetSource] = {}
    """Datasets on disk, by name: copies of built-in ones, or your own."""
    imagenet_weights: dict[str, str] = {}
    """What `weights: imagenet` means for each model."""
    pretrained: dict[str, dict[str, Any]] = {}
    """Models to pre-train here, each with its settings. A study names one as its `weights`."""
    defaults: dict[str, Any] = {}
    """Settings of every study, unless it says otherwise."""
    studies: dict[str, Study] = {}
    """Studies, by name."""
    override: dict[str, Any] = {}
    """Settings that win over every study's own. A list replaces or adds an axis."""
    choice: list[dict[str, Any]] | None = None
    """The only cells and seeds to run, as `oneshot-fl plan --budget` writes them."""
    targets: dict[TargetName, Target] = {}
    """Figures and tables of your own, by name. Changing them trains nothing again."""
    figures: FigureSettings = Field(default_factory=lambda: FigureSettings.pick({}))
    """The size, font, colours and labels of figures. Changing them trains nothing again."""

    _origin: list[str] = PrivateAttr([])

    @property
    def origin(self) -> list[str]:
        """The files and entries that a command read it from, if that is known."""
        return self._origin

    def read_from(self, files: Iterable[Path], entries: Iterable[str]) -> Self:
        """A copy with this origin. Files are relative to the results, so both can be moved."""
        copy, root = self.model_copy(), self.results_dir.resolve()
        copy._origin = [*(os.path.relpath(file.resolve(), root) for file in files), *entries]
        return copy

    @field_validator("run", "plugins", mode="before")
    @classmethod
    def _one_or_many(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value

    @field_validator("results_dir")
    @classmethod
    def _usable(cls, path: Path) -> Path:
        if re.search(PLACEHOLDER, str(path)):
            raise ValueError(
                "Snakemake reads braces as wildcards, and <word> as a variable; choose a name "
                "without them"
            )
        path = path.expanduser()
        nearest = next(p for p in (path, *path.absolute().parents) if os.access(p, os.F_OK))
        if not nearest.is_dir():
            raise ValueError(f"{nearest} is not a folder that you can write to; choose another")
        return path
