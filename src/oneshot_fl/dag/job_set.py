"""Makes each job once, and names it by its settings, its code and the jobs before it."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from oneshot_fl.config.identity import Job, digest, result_name
from oneshot_fl.config.keys import Values
from oneshot_fl.config.plugins import job_code
from oneshot_fl.config.registry import PLUGINS
from oneshot_fl.errors import UserError
from oneshot_fl.storage.job_folder import JobFolder

MAX_JOBS = 200_000
_BUILD_MODELS = ("train_client", "train_global_model", "combine_models")
Inputs = dict[str, Any]


def only(keys: frozenset[str], values: Values) -> Values:
    return {key: value for key, value in values.items() if key in keys}


def model_slug(values: Values) -> list[object]:
    model = values.get("model", "")
    start = values.get("weights", "").partition(":")[0].rpartition("/")[2]
    return [model, start.removeprefix(model)]


def split_slug(values: Values) -> list[object]:
    dealt = f"a{values['alpha']:g}" if "alpha" in values else values.get("partition")
    return [*([f"m{values['clients']}", dealt] if dealt else []), f"s{values['seed']}"]


def run_name(settings: Values, *words: str) -> str:
    slug = [*words, settings["dataset"], *model_slug(settings), *split_slug(settings)]
    return result_name(settings, slug)


def _optional_code(rule: str, settings: Values) -> tuple[str, ...]:
    used = {
        "data.stamps": settings.get("spurious_clients"),
        "training.soup": rule == "train_client" and settings["soup_members"],
    }
    return tuple(filter(used.get, used))


def _plugins(rule: str, settings: Values) -> tuple[str, ...]:
    """Those that the job itself runs. It inherits the others through its inputs' tokens."""
    kinds = ["partition" if rule == "partition_dataset" else "method"]
    kinds += ["model"] if rule in _BUILD_MODELS else []
    return tuple(key for kind in kinds if (key := f"{kind}/{settings.get(kind)}") in PLUGINS)


class JobSet:
    def __init__(self, store: Path, keep_old_results: bool) -> None:
        self.store, self.keep_old_results = store, keep_old_results
        self._made: dict[tuple[str, str, str], Job] = {}

    def known(self, rule: str, name: str, part: str = "code") -> Job | None:
        return self._made.get((rule, name, part))

    def job(
        self,
        rule: str,
        name: str,
        settings: Values,
        inputs: Inputs,
        modules: tuple[str, ...],
        *,
        part: str = "code",
        source: dict[str, Any] | None = None,
        threads: int = 1,
    ) -> Job:
        if known := self.known(rule, name, part):
            return known
        if len(self._made) >= MAX_JOBS:
            raise UserError(
                f"This config needs more than {MAX_JOBS:,} jobs, which is the limit. "
                "List fewer studies in `run`, or vary fewer values."
            )
        modules += _optional_code(rule, settings)
        modules = tuple(f"oneshot_fl.{module.removeprefix('oneshot_fl.')}" for module in modules)
        plugins = _plugins(rule, settings)
        job = Job(rule, "", self.store, settings, inputs, modules, source or {}, threads, plugins)
        token = digest([job_code(modules, plugins), *sorted({j.token for j in job.upstream()})], 8)
        job.name = f"{name}/{part}-{token}"
        if self.keep_old_results:
            job.folder = _furthest_version(job.folder)
            job.name = f"{name}/{job.folder.path.name}"
        self._made[rule, name, part] = job
        return job

    def per_client(
        self,
        rule: str,
        entry: str,
        settings: Values,
        inputs: Callable[[int], Inputs],
        threads: int,
        prefix: str = "",
    ) -> list[Job]:
        name = run_name({key: value for key, value in settings.items() if key != "stage"})
        return [
            self.job(
                rule,
                name,
                settings | {"client": client},
                inputs(client),
                (entry,),
                part=f"{prefix}client{client:02}",
                threads=threads,
            )
            for client in range(settings["clients"])
        ]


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
