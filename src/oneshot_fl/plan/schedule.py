"""Answers a rule's questions about its jobs. Cluster jobs get a frozen copy, not the config."""

import inspect
import json
import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from string import digits
from typing import Any, NoReturn, Self, TypeVar

from oneshot_fl.errors import UserError
from oneshot_fl.papers import PAPER_TARGETS
from oneshot_fl.plan.cluster import Cluster
from oneshot_fl.plan.submissions import TORCH_CHECKED, Submission, Submissions
from oneshot_fl.stages.stage import STAGES
from oneshot_fl.store.files import write_text

Function = TypeVar("Function", bound=Callable[..., Any])
Call = tuple[str, Any, list[str]]
"""What a job's script gets: a function, its argument, and the imports that it may share."""


def _call(submission: Submission) -> Call:
    return submission.function, submission.job, submission.shared_imports


def asked_per_job(function: Function) -> Function:
    """Snakemake reads such a function's signature for each job, which is slow unless it is kept."""
    vars(function)["__signature__"] = inspect.signature(function)
    return function


def stop(message: object) -> NoReturn:
    """End the process with a message. Snakemake would wrap an exception in a traceback."""
    sys.exit(f"\nError: {message}\n")


@contextmanager
def stopping_on_user_error() -> Iterator[None]:
    try:
        yield
    except UserError as error:
        stop(error)


@dataclass
class Schedule:
    root: Path
    scratch: Path
    cluster: Cluster | None
    submissions: Submissions

    def freeze(self, path: Path, jobs: Iterable[tuple[str, str]]) -> None:
        kept: dict[str, dict[str, Any]] = {}
        for rule, name in jobs:
            if rule in self.submissions and not (rule in STAGES and STAGES[rule].local):
                kept.setdefault(rule, {})[name] = vars(self.submissions[rule][name])
        cluster = self.cluster and self.cluster.model_dump()
        frozen = {"root": self.root, "scratch": self.scratch, "cluster": cluster, "jobs": kept}
        write_text(path, json.dumps(frozen, default=str))

    @classmethod
    def thaw(cls, path: Path) -> Self:
        frozen = json.loads(path.read_text(encoding="utf-8"))
        submissions = {
            rule: {name: Submission(**fields) for name, fields in named.items()}
            for rule, named in frozen["jobs"].items()
        }
        cluster = frozen["cluster"] and Cluster(**frozen["cluster"])
        return cls(Path(frozen["root"]), Path(frozen["scratch"]), cluster, submissions)

    def _of(self, wildcards: Any) -> Submission:
        """A name ends in a token of its stage's code, so no two stages share one."""
        for named in self.submissions.values():
            if wildcards.name in named:
                return named[wildcards.name]
        stop(f"This config has no job named {wildcards.name!r}. Check the target's path.")

    def inputs(self, wildcards: Any, names: Collection[str]) -> dict[str, list[str]]:
        """`names` are those that the rule declares."""
        found = self._of(wildcards).inputs
        given = {name.rstrip(digits) for name in found} - {TORCH_CHECKED}
        if names and not given.issubset(names):
            stop(f"The rule of {wildcards.name} must name the inputs {sorted(given)}.")
        return found

    @asked_per_job
    def job(self, wildcards: Any) -> Call:
        return _call(self._of(wildcards))

    @asked_per_job
    def threads(self, wildcards: Any) -> int:
        return self._of(wildcards).threads

    @asked_per_job
    def priority(self, wildcards: Any) -> int:
        return self._of(wildcards).priority

    def report_inputs(self, wildcards: Any, rule: str) -> list[str]:
        name = wildcards.get("name", rule)
        if found := self.submissions.get(rule, {}).get(name):
            return found.inputs["files"]
        if name in PAPER_TARGETS:
            stop(f"{name} needs the study {' or '.join(PAPER_TARGETS[name])}. Add it to `run`.")
        stop(f"This config has no {rule} job for {name!r}. Add its study to `run`.")

    def report_job(self, wildcards: Any, output: list[str]) -> Call:
        stages = (stage for stage in STAGES.values() if stage.files)
        names = ((stage, wildcards.get("name", stage.rule)) for stage in stages)
        stage, name = next(
            pair for pair in names if output[0] in pair[0].files_of(self.root, pair[1])
        )
        return _call(self.submissions[stage.rule][name])

    def resources(self, *more: str) -> dict[str, Callable[[Any, int], Any]]:
        def resource(key: str) -> Callable[[Any, int], Any]:
            return asked_per_job(
                lambda wildcards, attempt: (
                    self._of(wildcards).resources(wildcards.name, attempt, self.cluster).get(key)
                )
            )

        # Snakemake calls each function for each job, so leave out those that stay empty.
        placements = (
            [self.cluster.placement(gpus, 0) for gpus in ([], ["any"])] if self.cluster else []
        )
        keys = [key for placement in placements for key, value in placement.items() if value]
        return {key: resource(key) for key in ("mem_mb", "runtime", "gpu", *keys, *more)}
