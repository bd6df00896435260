"""What the workflow hands to a job, and what it gets back."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from oneshot_fl.errors import UserError
from oneshot_fl.storage.digests import content_digest
from oneshot_fl.storage.results import Result, save_result


def _member(result: str) -> str:
    """Such as `stages/stage0_client03`: a client's part, whichever code made it."""
    folder = Path(result).parent
    return f"{folder.parents[1].name}/{folder.name.rpartition('-')[0]}"


@dataclass(frozen=True)
class Task:
    folder: str
    settings: dict[str, Any]
    """Only the settings in the result's name, so no other setting can change the result."""
    inputs: dict[str, Any]
    modules: list[str]
    code: str | None
    """The digest that `modules` had when the run began. None accepts any."""
    source: dict[str, Any] = field(default_factory=dict)
    """Where a user's files are. Their content is in the result's name; their place is not."""
    device: str = "cpu"
    gpus: dict[str, float] = field(default_factory=dict)
    """The GPUs asked of Slurm, with their compute capability."""
    threads: int = 1
    save_every_seconds: float = 300
    plugins: list[str] = field(default_factory=list)
    """The user's own methods, models or partitions that the job runs."""
    plugin_sources: list[str] = field(default_factory=list)

    def input(self, name: str) -> Result:
        return Result(self.inputs[name])

    def made_from(self) -> dict[str, str]:
        """Fingerprints of everything upstream, after checking that the inputs agree on them.

        They can differ when `keep_old_results` keeps clients whose split newer code has remade,
        or when deleted clients were trained again on a GPU. An input named `other_…` belongs to
        another dataset or split, so what it was made from is not compared.
        """
        known: dict[str, tuple[str, str]] = {}
        for name, value in self.inputs.items():
            for index, path in enumerate(value if isinstance(value, list) else [value]):
                info = Result(path).info
                own = {_member(path) if isinstance(value, list) else name: info["fingerprint"]}
                parts = info["made_from"] | own
                if name.startswith("other_"):
                    parts = {f"{name}/{index}": info["fingerprint"]}
                for part, fingerprint in parts.items():
                    expected, witness = known.setdefault(part, (fingerprint, path))
                    if fingerprint != expected:
                        raise UserError(
                            f"{witness} and {path} come from different versions of the {part}. "
                            "Set `keep_old_results: false` if it is on. Otherwise delete that "
                            "federation's folders under the store, so that it is made anew."
                        )
        return {part: fingerprint for part, (fingerprint, _) in known.items()}

    def path(self, name: str) -> Path:
        return Path(self.folder) / name

    def save_weights(self, name: str, weights: Mapping[str, Any], classes: list[str]) -> None:
        """Store a plain state dict beside the result."""
        arrays = {key: np.asarray(value) for key, value in weights.items()}
        header = {"classes": classes, "settings": self.settings}
        save_result(self.path(f"{name}.safetensors"), arrays, header)

    def check_source_unchanged(self) -> None:
        source = self.source
        if source and content_digest(source["files"], source["cache"]) != source["digest"]:
            raise UserError(f"{source['path']} changed after this run began. Start the run again.")


@dataclass(frozen=True)
class Product:
    arrays: dict[str, np.ndarray]
    info: dict[str, Any]
