"""Answers a rule's questions about its jobs. Cluster jobs get a frozen copy, not the config."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn, Self

from oneshot_fl.config.identity import STORE_FOLDERS
from oneshot_fl.dag.cluster import Cluster
from oneshot_fl.dag.steps import Step, log_path
from oneshot_fl.dag.views import PAPER_TARGETS, VIEW_RULES
from oneshot_fl.errors import UserError
from oneshot_fl.storage.files import write_text
from oneshot_fl.storage.job_folder import RESULT

RuleFunction = Callable[[Any], Any]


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
    steps: dict[str, dict[str, Step]]

    def freeze(self, path: Path, jobs: Iterable[tuple[str, str]]) -> None:
        steps: dict[str, dict[str, Any]] = {}
        for rule, name in jobs:
            if rule not in VIEW_RULES and rule in self.steps:
                steps.setdefault(rule, {})[name] = vars(self.steps[rule][name])
        cluster = self.cluster and self.cluster.model_dump()
        frozen = {"root": self.root, "scratch": self.scratch, "cluster": cluster, "steps": steps}
        write_text(path, json.dumps(frozen, default=str))

    @classmethod
    def thaw(cls, path: Path) -> Self:
        frozen = json.loads(path.read_text(encoding="utf-8"))
        steps = {
            rule: {name: Step(**step) for name, step in named.items()}
            for rule, named in frozen["steps"].items()
        }
        cluster = frozen["cluster"] and Cluster(**frozen["cluster"])
        return cls(Path(frozen["root"]), Path(frozen["scratch"]), cluster, steps)

    def _step(self, rule: str, wildcards: Any) -> Step:
        name = wildcards.get("name", rule)
        if name in self.steps.get(rule, {}):
            return self.steps[rule][name]
        if name in PAPER_TARGETS:
            stop(f"{name} needs the study {' or '.join(PAPER_TARGETS[name])}. Add it to `run`.")
        stop(f"This config has no {rule} job for {name!r}. If that is a study, add it to `run`.")

    def result(self, rule: str) -> str:
        return f"{self.root}/store/{STORE_FOLDERS[rule]}/{{name}}/{RESULT}"

    def files(self, rule: str, name: str = "{name}") -> list[str]:
        return [f"{self.root}/{file.format(name=name)}" for file in VIEW_RULES[rule][1]]

    def log(self, rule: str, name: str = "{name}") -> str:
        return log_path(self.root, rule, name)

    def benchmark(self, rule: str, name: str = "{name}") -> str:
        return f"{self.root}/benchmarks/{rule}/{name}.tsv"

    def inputs(self, rule: str, ancient: RuleFunction | None = None) -> RuleFunction:
        """Given Snakemake's `ancient`, inputs count by name and not by time, unless forced."""

        def named_inputs(wildcards: Any) -> dict[str, Any]:
            step = self._step(rule, wildcards)
            if ancient is None or step.forced:
                return step.inputs
            return {name: ancient(paths) for name, paths in step.inputs.items()}

        return named_inputs

    def task(self, rule: str) -> RuleFunction:
        return lambda wildcards: self._step(rule, wildcards).task

    def threads(self, rule: str) -> RuleFunction:
        return lambda wildcards: self._step(rule, wildcards).threads

    def priority(self, rule: str) -> RuleFunction:
        return lambda wildcards: self._step(rule, wildcards).priority

    def resources(self, rule: str) -> dict[str, Callable[[Any, int], Any]]:
        def resource(key: str) -> Callable[[Any, int], Any]:
            return lambda wildcards, attempt: (
                self._step(rule, wildcards)
                .resources(wildcards.name, attempt, self.cluster)
                .get(key)
            )

        # Snakemake inspects each function anew for each job, so leave out those that stay empty.
        placements = (
            [self.cluster.placement(gpus, 0) for gpus in ([], ["any"])] if self.cluster else []
        )
        keys = [key for placement in placements for key, value in placement.items() if value]
        return {key: resource(key) for key in ("mem_mb", "runtime", "gpu", *keys)}
