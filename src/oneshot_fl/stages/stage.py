"""A `Stage` is one rule of the workflow, and the only thing that knows about it."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from oneshot_fl.config.registry import REVISIONS
from oneshot_fl.store.resume import Resume

if TYPE_CHECKING:
    from oneshot_fl.stages.cost import Cost
    from oneshot_fl.stages.job import Job, Product

Load = Literal["heavy", "light"] | None
"""The kind of GPU that a job takes where there is one. None if it computes nothing with torch."""


@dataclass(frozen=True, eq=False)
class Stage:
    run: Callable[["Job", Resume], "Product"]
    """Computes a job. The rule has its name."""
    folder: str
    """Its part of the store."""
    cost: Callable[["Job", str], "Cost"]
    revision: int
    """Raised when a change of ours alters its numbers."""
    plan: Callable[..., Any] = lambda run: None
    """Given a `Planner`, returns the run's jobs of this stage, with their settings and inputs."""
    shares: tuple[str, ...] = ()
    """The shared parts in `REVISIONS` that it computes with."""
    gpu: Load | Callable[["Job"], Load] = None
    follows_precision: bool = True
    runs: tuple[str, ...] = ()
    """The settings that name a registered function which its jobs call."""
    local: bool = False
    """Whether it stays on the login node, because compute nodes are often offline."""
    long: bool = False
    """Whether it is training that the short jobs around it should go before."""
    has_code: bool = True
    files: tuple[str, ...] = ()
    """The tables or figures that it writes in place of a result, below the results folder."""

    def files_of(self, root: Path, name: str) -> list[str]:
        return [str(root / file.format(name=name)) for file in self.files]

    @property
    def rule(self) -> str:
        return self.run.__name__

    @property
    def module(self) -> str:
        return self.run.__module__


STAGES: dict[str, Stage] = {}


def register_stage(folder: str, **traits: Any) -> Callable[[Callable[..., "Product"]], Stage]:
    """Turn a function into a `Stage`. Editing what only `traits` use re-runs nothing."""

    def register(run: Callable[..., "Product"]) -> Stage:
        stage = STAGES[run.__name__] = Stage(run, folder, **traits)
        REVISIONS[stage.rule] = stage.revision
        return stage

    return register
