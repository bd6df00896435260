"""Names a job by what it computes: a readable slug, a hash of its settings, a token of its code."""

import hashlib
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from oneshot_fl.config.keys import BUILT_IN_DEFAULTS, Values
from oneshot_fl.storage.job_folder import JobFolder

STORE_FOLDERS = {
    "download_dataset": "downloads",
    "prepare_dataset": "datasets",
    "partition_dataset": "splits",
    "fetch_weights": "weights",
    "fetch_backbone": "backbones",
    "pretrain_model": "pretrained",
    "train_client": "clients",
    "ensemble_checkpoints": "ensembles",
    "score_checkpoints": "checkpoint_scores",
    "select_checkpoints": "selections",
    "train_aggregator": "aggregators",
    "train_global_model": "global_models",
    "combine_models": "students",
    "train_stage": "stages",
    "fuse_stage": "fusions",
    "summarize_features": "statistics",
    "finish_fusion": "fused_models",
    "train_probes": "probes",
    "extract_features": "features",
    "summarize_client": "summaries",
    "solve_head": "heads",
}


def digest(value: object, length: int = 12) -> str:
    text = json.dumps(value, sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:length]


def result_name(settings: Values, slug: list[object]) -> str:
    """Defaults stay out of the hash, so that a release which adds a setting renames nothing.

    A plug-in's stay in, since its author may change them.
    """
    usual = BUILT_IN_DEFAULTS
    telling = {k: v for k, v in settings.items() if k not in usual or v != usual[k]}
    words = [re.sub(r"[^a-z0-9_.]+", "_", str(word).lower()).strip("._")[:24] for word in slug]
    return "-".join([*filter(None, words), digest(telling)])


@dataclass(eq=False)
class Job:
    rule: str
    name: str
    """The folder's path below the rule's part of the store, and the job's wildcard."""
    store: Path
    settings: Values
    inputs: dict[str, "Job | list[Job]"]
    modules: tuple[str, ...]
    source: dict[str, Any] = field(default_factory=dict)
    threads: int = 1
    plugins: tuple[str, ...] = ()

    @cached_property
    def folder(self) -> JobFolder:
        return JobFolder(self.store / STORE_FOLDERS[self.rule] / self.name)

    @cached_property
    def result(self) -> str:
        return str(self.folder.result)

    @cached_property
    def finished(self) -> bool:
        """Whether the result existed when this was first asked. One that exists is whole."""
        return self.folder.result.exists()

    @property
    def token(self) -> str:
        return self.name.rpartition("-")[2]

    def upstream(self) -> Iterator["Job"]:
        for value in self.inputs.values():
            yield from value if isinstance(value, list) else [value]
