"""Makes each job once, and names it by its settings, its code and the jobs before it."""

import json
from collections.abc import Callable, Mapping, Set
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Self

from oneshot_fl.config.datasets import BUILT_IN
from oneshot_fl.config.heads import HUB_IMAGE_SIZE
from oneshot_fl.config.identity import digest, run_name
from oneshot_fl.config.registry import BUILT_IN_MODULES, FROM_WEIGHTS, PLUGINS
from oneshot_fl.config.revisions import Code
from oneshot_fl.config.root import Config
from oneshot_fl.config.run_settings import RunSettings
from oneshot_fl.config.settings import CLIENT_KEYS
from oneshot_fl.data.partition import uploading
from oneshot_fl.errors import UserError
from oneshot_fl.stages.job import Job
from oneshot_fl.stages.method import Method
from oneshot_fl.stages.sources import dataset_source, weights_source
from oneshot_fl.stages.stage import Stage
from oneshot_fl.store.job_folder import JobFolder

MAX_JOBS = 200_000
Inputs = dict[str, Any]
"""By name, a job or a list of jobs."""


class JobSet:
    """The jobs of all runs, so that runs which need the same work share it."""

    def __init__(self, config: Config, forced: Set[str] = frozenset()) -> None:
        self.config, self.store, self.forced = config, config.results_dir / "store", forced
        digests = self.store / "digests"
        self.dataset_source = cache(lambda name: dataset_source(name, config, digests))
        self.weights_source = cache(lambda name: weights_source(name, digests))
        self.made: dict[tuple[Stage, str, str], Job] = {}
        self.trained_with: dict[Path, int | None] = {}
        """By the folder of a federation's jobs, the `test_size` of those that train it."""

    @cached_property
    def recorded(self) -> set[str]:
        """The jobs that the studies had when they last ran, by their folders in the store."""
        jobs = set[str]()
        for path in self.store.glob("studies/[!.]*.json"):
            with suppress(ValueError, KeyError, TypeError):  # its study's next run mends it
                jobs.update(json.loads(path.read_bytes())["jobs"])
        return jobs

    def with_content(self, run: RunSettings) -> RunSettings:
        """A user's dataset enters names by its content."""
        if not (source := self.dataset_source(run.data.dataset)):
            return run
        content = source.get("identity", source["digest"])
        return run.changed(dataset_digest=f"{source['format']}:{content}")


@dataclass(frozen=True)
class Planner:
    """One run, while its stages add their jobs."""

    jobs: JobSet
    method: Method
    settings: RunSettings
    threads: int
    start: Inputs = field(default_factory=dict)
    """The job that gives the starting `weights`. Random ones need none."""

    def changed(self, **values: Any) -> Self:
        return replace(self, settings=self.settings.changed(**values))

    def with_stored_side(self) -> Self:
        """For a network that enlarges images batch by batch. CIFAR-10 at 224 px would take 9 GB."""
        side, dataset = self.settings.data.image_size or HUB_IMAGE_SIZE, self.settings.data.dataset
        if dataset in BUILT_IN:
            return self.changed(image_size=min(side, BUILT_IN[dataset].image_size))
        own = max(self.jobs.dataset_source(dataset).get("side") or side, 16)
        return self.changed(image_size=min(side, own))

    def as_stored(self) -> Self:
        """With the `image_size` of its clients' dataset, which `from_weights` resizes itself."""
        resizes = self.settings.model.model == FROM_WEIGHTS and "image_size" in self.settings
        return self.with_stored_side() if resizes else self

    def only(self, keys: Set[str]) -> RunSettings:
        """These settings, and the dataset's content if its name is among them."""
        content = {"dataset_digest", "tokenizer"} if "dataset" in keys else set()
        return self.settings.only(keys | content)

    @property
    def client_settings(self) -> RunSettings:
        method = self.method
        keys = CLIENT_KEYS | (method.loss.keys if method.loss else set())
        keys |= {"validation", "absent_clients"} if self._needs_own_clients else set()
        return self.only(keys).changed(**method.client_traits)

    @property
    def _needs_own_clients(self) -> bool:
        """Whether it validates a run whose usual clients have fitted what it scores."""
        run, in_loss = self.settings, self.method.loss and "holdout" in self.method.needs
        fits = run.ensemble.checkpoint != "final" or run.one_shot.soup_members or in_loss
        return bool(fits) and run.role.validation

    def add(
        self,
        stage: Stage,
        name: str,
        settings: RunSettings,
        inputs: Inputs | Callable[[], Inputs],
        *,
        part: str = "code",
        parts: Mapping[str, str] | None = None,
        source: dict[str, Any] | None = None,
        threads: int = 1,
    ) -> Job:
        """`parts` names the optional code that it runs, with the module of each."""
        made = self.jobs.made
        if known := made.get((stage, name, part)):
            return known
        if len(made) >= MAX_JOBS:
            raise UserError(
                f"This config needs more than {MAX_JOBS:,} jobs, which is the limit. "
                "List fewer studies in `run`, or vary fewer values."
            )
        paths: dict[str, Any] = {}
        after: list[Job] = []
        for key, given in (inputs() if callable(inputs) else inputs).items():
            paths[key] = [job.result for job in given] if isinstance(given, list) else given.result
            after += given if isinstance(given, list) else [given]
        code = _code(stage, settings, parts or {})
        token = digest([code.digest(), *sorted({job.token for job in after})], 8)
        store, version = self.jobs.store, f"{part}-{token}"
        if self.jobs.config.keep_old_results:
            version = _furthest_version(JobFolder(store / stage.folder / name / version)).path.name
        indirect = {earlier.indirect_code for earlier in after if earlier.indirect_code}
        indirect |= {code.indirect_digest()} if code.plugins else set()
        job = Job(
            stage,
            f"{name}/{version}",
            store,
            code,
            settings=settings,
            inputs=paths,
            after=tuple(after),
            source=source or {},
            threads=threads,
            indirect_code=digest(sorted(indirect)) if indirect else None,
        )
        return made.setdefault((stage, name, part), job)

    def add_per_client(
        self,
        stage: Stage,
        settings: RunSettings,
        inputs: Callable[[int], Inputs],
        *,
        name: str | None = None,
        prefix: str = "",
        parts: Mapping[str, str] | None = None,
    ) -> list[Job]:
        """None for an absent client. The others' jobs are those of the run in which all upload."""
        name = name or run_name(settings)
        return [
            self.add(
                stage,
                name,
                settings.changed(client=client),
                inputs(client),
                part=f"{prefix}client{client:02}",
                parts=parts,
                threads=self.threads,
            )
            for client in uploading(self.settings)
        ]

    def add_last(self, inputs: Inputs, threads: int | None = None, **more: Any) -> Job:
        """The job that calls the method, and gives the run's result."""
        method = self.method
        settings = self.settings.changed(**method.client_traits, method=method.name, **more)
        name = run_name(settings, method.name)
        return self.add(method.stage, name, settings, inputs, threads=threads or self.threads)


def _code(stage: Stage, settings: RunSettings, optional: Mapping[str, str]) -> Code:
    called = [f"{kind}/{settings.get(kind)}" for kind in stage.runs]
    parts = {key: BUILT_IN_MODULES[key] for key in called if key in BUILT_IN_MODULES} | {**optional}
    if settings.split.spurious_clients:
        parts["stamps"] = "oneshot_fl.data.stamps"
    modules = (*[stage.module] * stage.has_code, *parts.values())
    plugins = tuple(key for key in called if key in PLUGINS)
    return Code((stage.rule, *sorted(parts)), stage.shares, modules, plugins)


def _furthest_version(current: JobFolder) -> JobFolder:
    """A finished folder before a started one; the current code's, or else the newest."""
    others = current.other_versions()
    for files in (lambda f: (f.result, f.spare), lambda f: (f.state,)):
        found: list[tuple[Path, JobFolder]] = [
            (file, folder)
            for folder in (current, *others)
            for file in files(folder)
            if file.exists()
        ]
        if found:
            return max(found, key=lambda pair: (pair[1] is current, pair[0].stat().st_mtime))[1]
    return current
