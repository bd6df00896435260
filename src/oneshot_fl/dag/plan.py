"""The jobs behind every run. Runs that need the same work share its job."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from oneshot_fl.config.code import code_digest
from oneshot_fl.config.identity import Job, digest, result_name
from oneshot_fl.config.keys import DEFAULTS, Values
from oneshot_fl.config.methods import CLIENT_KEYS, METHODS, STAGE_KEYS, keys_of
from oneshot_fl.config.root import Config
from oneshot_fl.config.settings import DataSettings, SplitSettings
from oneshot_fl.config.studies import Run, expand_studies
from oneshot_fl.config.weights import weights_kind
from oneshot_fl.dag.sources import dataset_source, weights_source
from oneshot_fl.data.detect import OFFICIAL_FORMATS
from oneshot_fl.errors import UserError
from oneshot_fl.runtime.hub import why_unreachable
from oneshot_fl.storage.job_folder import JobFolder

MAX_JOBS = 200_000
_DATA_KEYS = keys_of(DataSettings) | {"dataset_digest"}
_SPLIT_KEYS = _DATA_KEYS | keys_of(SplitSettings)
_WEIGHTS_KEYS = frozenset({"weights", "model", "stem", "width", "norm"})
_CLIENT_KEYS = CLIENT_KEYS | {"dataset_digest"}
_STAGE_KEYS = STAGE_KEYS | {"dataset_digest", "fusefl.stages", "fusefl.width"}
_ENTRIES = {
    "train_aggregator": "jobs.aggregator",
    "train_global_model": "jobs.global_model",
    "combine_models": "jobs.combination",
    "finish_fusion": "jobs.fused_model",
    "train_probes": "jobs.probes",
}
Inputs = dict[str, Any]


@dataclass(frozen=True)
class Row:
    """A run with the job that gives its result, or the reason why it has none."""

    run: Run
    job: Job | None
    missing: str | None = None


@dataclass(frozen=True)
class PlannedStudy:
    axes: list[str]
    rows: list[Row]


def _only(keys: frozenset[str], values: Values) -> Values:
    return {key: value for key, value in values.items() if key in keys}


def _slug(values: Values) -> list[object]:
    start = values["weights"].partition(":")[0].rpartition("/")[2].removeprefix(values["model"])
    split = [f"m{values['clients']}", f"a{values['alpha']:g}"] if "alpha" in values else []
    return [values["dataset"], values["model"], start, *split, f"s{values['seed']}"]


def _name(settings: Values, *words: str) -> str:
    return result_name(settings, [*words, *_slug(settings)])


def _data(inputs: Inputs) -> Inputs:
    return {"dataset": inputs["dataset"], "split": inputs["split"]}


class Plan:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.root = config.results_dir
        self.store = self.root / "store"
        self._made: dict[tuple[str, str, str], Job] = {}
        cache_folder = self.store / "digests"
        self._dataset_source = cache(lambda name: dataset_source(name, config, cache_folder))
        self._weights_source = cache(lambda name: weights_source(name, cache_folder))
        self._why_unreachable = cache(why_unreachable)
        self.studies = {
            name: PlannedStudy(study.axes, [self._row(run) for run in study.runs])
            for name, study in expand_studies(config).items()
        }

    def jobs(self, *studies: str, descend: Callable[[Job], bool] = lambda job: True) -> list[Job]:
        """The jobs of these studies, or of all, each after those that it needs."""
        found: dict[Job, None] = {}

        def visit(job: Job) -> None:
            if job not in found:
                for earlier in job.upstream() if descend(job) else ():
                    visit(earlier)
                found[job] = None

        for name in studies or self.studies:
            for row in self.studies[name].rows:
                if row.job:
                    visit(row.job)
        return list(found)

    def pending(self, *studies: str) -> list[Job]:
        """The jobs that would run. A deleted file is not remade while nothing needs it."""
        needed = self.jobs(*studies, descend=lambda job: not job.finished)
        return [job for job in needed if not job.finished]

    def forced(self, names: Collection[str]) -> set[Job]:
        """The jobs that these rule names or result paths name, and all that follow from them."""
        forced: set[Job] = set()
        for job in self.jobs():
            if job.rule in names or job.result in names or not forced.isdisjoint(job.upstream()):
                forced.add(job)
        return forced

    def _row(self, run: Run) -> Row:
        values = run.settings | self._dataset_digest(run.settings["dataset"])
        if source := self._weights_source(values["weights"]):
            values["weights"] = f"file:{source['digest']}"
        narrowed = values | {"width": values.get("fusefl.width", values["width"])}
        weights = None if values["weights"] == "random" else self._weights(narrowed, source)
        dataset = self._dataset(values)
        inputs: Inputs = {"dataset": dataset, "split": self._split(values, dataset)}
        inputs |= {"weights": weights} if weights else {}
        job = self._method(run.method, values, inputs, run.threads)
        may_skip = self.config.if_hub_unreachable == "skip" and not job.finished
        if may_skip and weights and not weights.finished:
            name = run.settings["weights"]
            if weights_kind(name) == "hub" and (reason := self._why_unreachable(name)):
                return Row(run, None, reason)
        return Row(run, job)

    def _dataset_digest(self, name: str) -> Values:
        """A user's files enter names by their content."""
        source = self._dataset_source(name)
        return {"dataset_digest": f"{source['format']}:{source['digest']}"} if source else {}

    def _weights(self, values: Values, source: dict[str, Any]) -> Job:
        settings = _only(_WEIGHTS_KEYS, values)
        name = result_name(settings, _slug(values)[1:3])
        return self._job("fetch_weights", name, settings, {}, ("jobs.weights",), source=source)

    def _dataset(self, values: Values) -> Job:
        settings, dataset = _only(_DATA_KEYS, values), values["dataset"]
        source = self._dataset_source(dataset)
        inputs: Inputs = {}
        if not source and dataset != "digits":  # checksums make a download the same for any code
            inputs["download"] = self._job(
                "download_dataset", dataset, {"dataset": dataset}, {}, ()
            )
        name = result_name(settings, [dataset])
        reader = source.get("format") or OFFICIAL_FORMATS.get(dataset, "digits")
        modules = ("jobs.dataset", f"data.readers.{reader}")
        return self._job("prepare_dataset", name, settings, inputs, modules, source=source)

    def _split(self, values: Values, dataset: Job) -> Job:
        # `central` uses none of these three, and gets one client that holds everything.
        whole = {"clients": 1, "partition": DEFAULTS["partition"], "alpha": DEFAULTS["alpha"]}
        settings = whole | _only(_SPLIT_KEYS, values)
        slug = _slug(values)
        name = result_name(settings, [slug[0], *slug[3:]])
        return self._job("partition_dataset", name, settings, {"dataset": dataset}, ("jobs.split",))

    def _per_client(
        self,
        rule: str,
        entry: str,
        settings: Values,
        inputs: Callable[[int], Inputs],
        threads: int,
        prefix: str = "",
    ) -> list[Job]:
        name = _name({key: value for key, value in settings.items() if key != "stage"})
        return [
            self._job(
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

    def _clients(self, values: Values, inputs: Inputs, threads: int) -> list[Job]:
        settings = _only(_CLIENT_KEYS, values)
        return self._per_client("train_client", "jobs.client", settings, lambda _: inputs, threads)

    def _ensemble(self, values: Values, inputs: Inputs, threads: int) -> Job:
        settings = _only(_CLIENT_KEYS, values)
        name = _name(settings)
        if known := self._made.get(("ensemble_checkpoints", name, "code")):
            return known
        gathered = _data(inputs) | {"clients": self._clients(values, inputs, threads)}
        return self._job("ensemble_checkpoints", name, settings, gathered, ("jobs.ensemble",))

    def _fusion(self, values: Values, inputs: Inputs, threads: int) -> Job:
        """The last of FuseFL's stages, each of which is a job per client and then a fusion."""
        settings, clients, earlier = _only(_STAGE_KEYS, values), list[Job](), Inputs()

        def stage_inputs(client: int) -> Inputs:
            return _data(inputs) | earlier | {"own": [clients[client]]} if earlier else inputs

        for stage in range(values["fusefl.stages"]):
            own = settings | {"stage": stage}
            clients = self._per_client(
                "train_stage", "jobs.stage", own, stage_inputs, threads, f"stage{stage}_"
            )
            gathered, part = earlier | {"clients": clients}, f"stage{stage}"
            fusion = self._job(
                "fuse_stage", _name(settings), own, gathered, ("jobs.fusion",), part=part
            )
            earlier = {f"fusion{stage}": fusion}
            # The first stage has no adapter, so both kinds share it.
            settings = settings | {"fusefl.adapter": values["fusefl.adapter"]}
        return fusion

    def _to_finish(self, values: Values, inputs: Inputs, threads: int) -> Inputs:
        """The fused model and, to calibrate it, each client's statistics."""
        fused = _data(inputs) | {"fused": self._fusion(values, inputs, threads)}
        if not values["fusefl.calibrate"]:
            return fused
        rule, entry = "summarize_features", "jobs.statistics"
        settings = _only(_STAGE_KEYS | {"fusefl.adapter"}, values)
        return fused | {
            "statistics": self._per_client(rule, entry, settings, lambda _: fused, threads)
        }

    def _method(self, name: str, values: Values, inputs: Inputs, threads: int) -> Job:
        method, settings = METHODS[name], values | {"method": name}
        if method.rule == "train_aggregator":
            inputs, threads = {"ensemble": self._ensemble(values, inputs, threads)}, 1
        elif method.rule == "finish_fusion":
            inputs = self._to_finish(values, inputs, threads)
        elif method.rule == "combine_models":
            inputs = inputs | {"clients": self._clients(values, inputs, threads)}
        elif values.get("probe.of") == "isolated":
            inputs = _data(inputs) | {"clients": self._clients(values, inputs, threads)[:1]}
        elif values.get("probe.of") == "fused":
            narrowed = values | {"width": values["fusefl.width"]}
            inputs = _data(inputs) | {"fused": self._fusion(narrowed, inputs, threads)}
        if other := values.get("feddf.dataset"):
            content = self._dataset_digest(other)
            sizes = {"train_size": values["feddf.images"], "test_size": None}
            described = {"dataset": other, "image_size": values["image_size"], **sizes, **content}
            inputs = inputs | {"unlabelled": self._dataset(described)}
            settings |= {f"unlabelled_{key}": value for key, value in content.items()}
        modules = (_ENTRIES[method.rule], method.module)
        return self._job(
            method.rule, _name(settings, name), settings, inputs, modules, threads=threads
        )

    def _job(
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
        if known := self._made.get((rule, name, part)):
            return known
        if len(self._made) >= MAX_JOBS:
            raise UserError(
                f"This config needs more than {MAX_JOBS:,} jobs, which is the limit. "
                "List fewer studies in `run`, or vary fewer values."
            )
        if settings.get("spurious_clients"):
            modules += ("data.stamps",)
        modules = tuple(f"oneshot_fl.{module.removeprefix('oneshot_fl.')}" for module in modules)
        job = Job(rule, "", self.store, settings, inputs, modules, source or {}, threads)
        token = digest([code_digest(*modules), *sorted({j.token for j in job.upstream()})], 8)
        job.name = f"{name}/{part}-{token}"
        if self.config.keep_old_results:
            job.folder = _furthest_version(job.folder)
            job.name = f"{name}/{job.folder.path.name}"
        self._made[rule, name, part] = job
        return job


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
