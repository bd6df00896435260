"""The chain of jobs from a run's data to its method's result."""

from dataclasses import dataclass, replace
from functools import cached_property

from oneshot_fl.config.heads import HUB_IMAGE_SIZE, FeatureSettings
from oneshot_fl.config.identity import Job, result_name
from oneshot_fl.config.keys import Values
from oneshot_fl.config.methods import BACKBONE_KEYS, CLIENT_KEYS, HEAD_KEYS, METHODS, STAGE_KEYS
from oneshot_fl.dag.groundwork import DATA_KEYS, Groundwork
from oneshot_fl.dag.job_set import Inputs, JobSet, model_slug, only, run_name

_CLIENT_KEYS = CLIENT_KEYS | {"dataset_digest"}
_STAGE_KEYS = STAGE_KEYS | {"dataset_digest", "fusefl.stages", "fusefl.width"}
_SELECTION_KEYS = _CLIENT_KEYS | {"selector_first_seed", "selector_seeds"}
ENTRIES = {
    "train_aggregator": "jobs.aggregator",
    "train_global_model": "jobs.global_model",
    "combine_models": "jobs.combination",
    "finish_fusion": "jobs.fused_model",
    "train_probes": "jobs.probes",
    "solve_head": "jobs.head",
}


@dataclass(frozen=True)
class Chain:
    groundwork: Groundwork
    method: str
    values: Values
    weights: Inputs
    """Empty for random ones."""
    threads: int

    def last_job(self) -> Job:
        method, values, threads = METHODS[self.method], self.values, self.threads
        settings, inputs = values | {"method": self.method}, self._data | self.weights
        if method.rule == "train_aggregator":
            inputs, threads = {"ensemble": self._ensemble()}, 1
            if values["checkpoint"] == "learned":
                inputs["selection"] = self._selection()
        elif method.rule == "finish_fusion":
            inputs = self._to_finish()
        elif method.rule == "combine_models":
            inputs["clients"] = self._clients()
        elif method.rule == "solve_head":
            inputs = self._to_solve()
        elif values.get("probe.of") == "isolated":
            inputs = self._data | {"clients": self._clients()[:1]}
        elif values.get("probe.of") == "fused":
            inputs = self._data | {"fused": self._fusion()}
        if other := values.get("feddf.dataset"):
            sizes = {"train_size": values["feddf.images"], "test_size": None}
            described = {"dataset": other, "image_size": values["image_size"], **sizes}
            described = self.groundwork.with_content(described)
            inputs["unlabelled"] = self.groundwork.dataset(described)
            if content := described.get("dataset_digest"):
                settings["unlabelled_dataset_digest"] = content
        name = run_name(settings, self.method)
        modules = (ENTRIES[method.rule], *filter(None, [method.module]))
        return self._jobs.job(method.rule, name, settings, inputs, modules, threads=threads)

    @property
    def _jobs(self) -> JobSet:
        return self.groundwork.jobs

    @cached_property
    def _data(self) -> Inputs:
        values = self.values
        if METHODS[self.method].rule == "solve_head":
            # Small images are enlarged batch by batch. CIFAR-10 at 224 px would take 9 GB.
            side = values["image_size"] or HUB_IMAGE_SIZE
            side = min(side, self.groundwork.own_side(values["dataset"]) or side)
            values = values | {"image_size": side}
        return self.groundwork.data(values)

    def _per_client(self, rule: str, entry: str, settings: Values, inputs: Inputs) -> list[Job]:
        return self._jobs.per_client(rule, entry, settings, lambda _: inputs, self.threads)

    def _clients(self) -> list[Job]:
        settings = only(_CLIENT_KEYS, self.values)
        return self._per_client("train_client", "jobs.client", settings, self._data | self.weights)

    def _after_clients(self, rule: str, entry: str, keys: frozenset[str], **more: list[Job]) -> Job:
        settings = only(keys, self.values)
        name = run_name(settings)
        if known := self._jobs.known(rule, name):
            return known
        inputs = self._data | {"clients": self._clients()} | more
        return self._jobs.job(rule, name, settings, inputs, (entry,))

    def _ensemble(self) -> Job:
        return self._after_clients("ensemble_checkpoints", "jobs.ensemble", _CLIENT_KEYS)

    def _selection(self) -> Job:
        first, entry = self.values["selector_first_seed"], "jobs.selection"
        others = [
            replace(self, values=self.values | {"seed": seed})
            for seed in range(first, first + self.values["selector_seeds"])
            if seed != self.values["seed"]
        ]
        scores = [one._after_clients("score_checkpoints", entry, _CLIENT_KEYS) for one in others]
        return self._after_clients(
            "select_checkpoints", entry, _SELECTION_KEYS, other_scores=scores
        )

    @cached_property
    def _stage_settings(self) -> Values:
        return only(_STAGE_KEYS, self.values) | {"width": self.values["fusefl.width"]}

    def _fusion(self) -> Job:
        """The last of FuseFL's stages, each of which is a job per client and then a fusion."""
        settings, clients, earlier = self._stage_settings, list[Job](), Inputs()

        def stage_inputs(client: int) -> Inputs:
            return self._data | (earlier | {"own": [clients[client]]} if earlier else self.weights)

        for stage in range(settings["fusefl.stages"]):
            own = settings | {"stage": stage}
            clients = self._jobs.per_client(
                "train_stage", "jobs.stage", own, stage_inputs, self.threads, f"stage{stage}_"
            )
            gathered, part = earlier | {"clients": clients}, f"stage{stage}"
            fusion = self._jobs.job(
                "fuse_stage", run_name(settings), own, gathered, ("jobs.fusion",), part=part
            )
            earlier = {f"fusion{stage}": fusion}
            # The first stage has no adapter, so both kinds share it.
            settings = settings | {"fusefl.adapter": self.values["fusefl.adapter"]}
        return fusion

    def _to_finish(self) -> Inputs:
        """The fused model and, to calibrate it, each client's statistics."""
        fused = self._data | {"fused": self._fusion()}
        if not self.values["fusefl.calibrate"]:
            return fused
        settings = self._stage_settings | {"fusefl.adapter": self.values["fusefl.adapter"]}
        summaries = self._per_client("summarize_features", "jobs.statistics", settings, fused)
        return fused | {"statistics": summaries}

    def _features(self, *, mirrored: bool) -> Job:
        settings = only(DATA_KEYS | BACKBONE_KEYS | {"precision"}, self.values)
        name = result_name(settings, [settings["dataset"], *model_slug(settings)])
        settings["mirrored"], part = mirrored, "mirrored" if mirrored else "plain"
        inputs, modules = {"dataset": self._data["dataset"]} | self.weights, ("jobs.features",)
        return self._jobs.job(
            "extract_features", name, settings, inputs, modules, part=part, threads=self.threads
        )

    def _to_solve(self) -> Inputs:
        """The cached features, and each client's statistics of them."""
        views = (False, True) if self.values[f"{self.method}.flips"] else (False,)
        inputs = self._data | {"features": [self._features(mirrored=view) for view in views]}
        # Spelt as one head's settings, so that both heads share these jobs.
        settings = only(HEAD_KEYS | {"dataset_digest"}, self.values) | {
            f"gaussian_head.{key}": self.values[f"{self.method}.{key}"]
            for key in (*FeatureSettings.model_fields, "tune_shrinkage")
        }
        summaries = self._per_client("summarize_client", "jobs.summary", settings, inputs)
        return inputs | {"summaries": summaries}
