"""Why jobs would run and for how long, from what the store already holds."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from oneshot_fl.config.identity import first_defaults
from oneshot_fl.errors import UserError
from oneshot_fl.plan.speeds import Speeds
from oneshot_fl.stages.cost import BASIS, estimate
from oneshot_fl.stages.job import Job
from oneshot_fl.stages.rescoring import rescore
from oneshot_fl.store.job_folder import RESULT
from oneshot_fl.store.results import Result

_SAMPLES_PER_KIND = 60
_CONTENT = {"dataset_digest": "the dataset's files changed", "weights": "the weights changed"}


def _provenance(path: Path) -> dict[str, Any]:
    with suppress(UserError):
        return dict(Result(path).info["provenance"])
    return {}


def _kind(job: Job) -> tuple[Any, ...]:
    run = job.settings
    model = run.model.model if "model" in run else run.model.weights
    shape = model, run.model.stem, run.model.width
    return job.rule, run.role.method, run.role.loss, run.training.batch_size, *shape, job.precision


class Forecast:
    """The formula's times, corrected by measured speeds and by finished jobs of the same kind."""

    def __init__(self, finished: Iterable[Job], device: str, speeds: Speeds | None = None) -> None:
        self.device, self._speeds = device, speeds
        self._guess = cache(self._estimate)
        pairs: dict[tuple[Any, ...], list[tuple[float, float]]] = defaultdict(list)
        for job in finished:
            if job.gpu_load and len(pairs[_kind(job)]) < _SAMPLES_PER_KIND:
                facts = _provenance(job.folder.result)
                if facts and facts["device"].endswith(" CPU") == (device == "cpu"):
                    # A result that has `at_once` counted the whole time of the process.
                    own_share = facts["job_seconds"] / facts.get("at_once", 1)
                    pairs[_kind(job)].append((own_share, self._guess(job)))
        self._factors = {
            kind: sum(took for took, _ in times) / sum(guess for _, guess in times)
            for kind, times in pairs.items()
            if times
        }
        self.basis = f"from {BASIS[device]}."
        if speeds:
            self.basis = speeds.basis(self.basis)
        if measured := sum(map(len, pairs.values())):
            self.basis = (
                f"from the times of {measured} finished jobs, for jobs of the same rule, model, "
                f"batch size and precision; otherwise {self.basis}"
            )

    def _estimate(self, job: Job) -> float:
        cost = estimate(job, self.device)
        return self._speeds.seconds(job, cost) if self._speeds else cost.seconds

    def seconds(self, job: Job) -> float:
        return self._guess(job) * self._factors.get(_kind(job), 1)

    def gpu_seconds(self, job: Job) -> int:
        """Whole ones, so that a budget's sums are exact."""
        return math.ceil(self.seconds(job)) if job.gpu_load else 0


class Reasons:
    def __init__(self, outdated: Mapping[Job, str]) -> None:
        self._outdated = outdated
        self._stored_like = cache(_stored_like)

    def of(self, job: Job) -> str:
        folder = job.folder
        if job in self._outdated:
            return self._outdated[job]
        if folder.spare.exists():
            return "finished, and only has to be restored from its spare link"
        if folder.state.exists():
            return "resumes from its saved state"
        if folder.attempt.exists():
            return "started, and not finished"
        if folder.path.exists():
            return "its result was deleted"
        if any(other.result.exists() for other in folder.other_versions()):
            return "the code changed (`keep_old_results: true` keeps the old results)"
        if job.stage is rescore:
            return "trained with another test_size, and only scored again"
        differences = [
            [(key, old.get(key), new) for key, new in job.settings.items() if old.get(key) != new]
            for old in self._stored_like(folder.path.parent)
        ]
        changes = [
            _CONTENT.get(key, f"{key} {old} → {new}")
            for key, old, new in min(differences, key=len, default=[])
            if key != "client"
        ]
        return f"differs from a stored result: {', '.join(changes)}" if changes else "new"


def _stored_like(named: Path) -> list[dict[str, Any]]:
    """The settings of stored results with the same slug and another hash."""
    slug = named.name.rpartition("-")[0]
    similar = named.parent.glob(f"{slug}-{'?' * 12}") if slug else ()
    results = (next(folder.glob(f"*/{RESULT}"), None) for folder in similar)
    stored = (facts["settings"] for path in results if path and (facts := _provenance(path)))
    return [first_defaults() | settings for settings in stored]  # for those added since
