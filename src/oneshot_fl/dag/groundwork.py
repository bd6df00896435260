"""The jobs that come before any method: datasets, splits and starting weights."""

from functools import cache
from typing import Any

from oneshot_fl.config.datasets import BUILT_IN
from oneshot_fl.config.identity import Job, result_name
from oneshot_fl.config.keys import DEFAULTS, Values
from oneshot_fl.config.methods import BACKBONE_KEYS, keys_of
from oneshot_fl.config.registry import PARTITIONS
from oneshot_fl.config.root import Config
from oneshot_fl.config.settings import DataSettings, SplitSettings
from oneshot_fl.config.weights import PRETRAINED
from oneshot_fl.dag.job_set import Inputs, JobSet, model_slug, only, run_name, split_slug
from oneshot_fl.dag.sources import dataset_source, weights_source
from oneshot_fl.data.detect import OFFICIAL_FORMATS

DATA_KEYS = keys_of(DataSettings) | {"dataset_digest"}
_SPLIT_KEYS = DATA_KEYS | keys_of(SplitSettings)


class Groundwork:
    def __init__(self, config: Config, jobs: JobSet) -> None:
        self.jobs, digests = jobs, jobs.store / "digests"
        self._dataset_source = cache(lambda name: dataset_source(name, config, digests))
        self._weights_source = cache(lambda name: weights_source(name, digests))

    def with_content(self, values: Values) -> Values:
        """A user's dataset enters names by its content."""
        source = self._dataset_source(values["dataset"])
        if not source:
            return dict(values)
        content = source.get("identity", source["digest"])
        return values | {"dataset_digest": f"{source['format']}:{content}"}

    def clients_in(self, dataset: str) -> int:
        return self._dataset_source(dataset).get("clients", 0)

    def own_side(self, dataset: str) -> int | None:
        """The side beyond which the dataset's images gain no detail, where that is known."""
        if dataset in BUILT_IN:
            return BUILT_IN[dataset].image_size
        side = self._dataset_source(dataset).get("side")
        return side and max(side, 16)

    def dataset(self, values: Values) -> Job:
        settings, dataset = only(DATA_KEYS, values), values["dataset"]
        source = self._dataset_source(dataset)
        inputs: Inputs = {}
        if not source and dataset != "digits":  # checksums make a download the same for any code
            inputs["download"] = self.jobs.job(
                "download_dataset", dataset, {"dataset": dataset}, {}, ()
            )
        name = result_name(settings, [dataset])
        reader = source.get("format") or OFFICIAL_FORMATS.get(dataset, "digits")
        modules = ("jobs.dataset", f"data.readers.{reader}")
        return self.jobs.job("prepare_dataset", name, settings, inputs, modules, source=source)

    def data(self, values: Values) -> Inputs:
        """The dataset and its split."""
        # `central` uses none of these three, and gets one client that holds everything.
        whole = {"clients": 1, "partition": DEFAULTS["partition"], "alpha": DEFAULTS["alpha"]}
        settings, inputs = whole | only(_SPLIT_KEYS, values), {"dataset": self.dataset(values)}
        name = result_name(settings, [values["dataset"], *split_slug(values)])
        modules = ("jobs.split", *filter(None, [PARTITIONS[settings["partition"]].module]))
        split = self.jobs.job("partition_dataset", name, settings, inputs, modules)
        return inputs | {"split": split}

    def weights(self, values: Values, threads: int) -> tuple[str, Job | None]:
        """What stands for the starting weights in names, and the job that gives them."""
        given = values["weights"]
        if given == "random":
            return given, None
        if "pretraining" in values:
            job = self._pretraining(self.with_content(values["pretraining"]), threads)
            return PRETRAINED + job.name.partition("/")[0], job
        source: dict[str, Any] = self._weights_source(given)
        settings = only(BACKBONE_KEYS, values)
        settings["weights"] = f"file:{source['digest']}" if source else given
        rule, entry = "fetch_backbone", "jobs.backbone"
        if "model" in values:  # a head takes either norm, as does a model with GroupNorm
            rule, entry = "fetch_weights", "jobs.weights"
            settings["norm"] = values.get("norm", "group")
            settings["width"] = values.get("fusefl.width", values["width"])
        name = result_name(settings, model_slug(settings))
        return settings["weights"], self.jobs.job(rule, name, settings, {}, (entry,), source=source)

    def _pretraining(self, settings: Values, threads: int) -> Job:
        inputs = {f"other_{name}": job for name, job in self.data(settings).items()}
        name, modules = run_name(settings), ("jobs.pretraining",)
        return self.jobs.job("pretrain_model", name, settings, inputs, modules, threads=threads)
