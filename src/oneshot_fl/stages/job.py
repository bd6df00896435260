"""A `Job` is one stage with its settings and inputs. The same object is planned, frozen and run."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields
from functools import cache, cached_property
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, Self

import numpy as np

from oneshot_fl.config.plugin_imports import digest_of_file, unnamed_modules
from oneshot_fl.config.revisions import Code
from oneshot_fl.config.settings import RunSettings
from oneshot_fl.errors import UserError
from oneshot_fl.stages.stage import Load, Stage
from oneshot_fl.storage.digests import content_digest
from oneshot_fl.storage.files import write_text
from oneshot_fl.storage.job_folder import MARKER, JobFolder
from oneshot_fl.storage.results import Result, save_result


@cache
def _member(result: str) -> str:
    """Such as `stages/stage0_client03`: a client's part, whichever code made it."""
    folder = Path(result).parent
    return f"{folder.parents[1].name}/{folder.name.rpartition('-')[0]}"


def parts_of(inputs: Mapping[str, Any]) -> Iterator[tuple[str, str, bool]]:
    """Each input's key in `made_from`, its path, and whether its own `made_from` carries over.

    That of an input named `other_…` does not, since it belongs to another dataset or split.
    """
    for name, value in inputs.items():
        for index, path in enumerate(value if isinstance(value, list) else [value]):
            if name.startswith("other_"):
                yield f"{name}/{index}", path, False
            else:
                yield _member(path) if isinstance(value, list) else name, path, True


@dataclass(eq=False)
class Job:
    stage: Stage
    name: str
    """The folder's path below the stage's part of the store, and the rule's wildcard."""
    store: Path
    settings: RunSettings
    """Only the settings in the result's name, so no other setting can change the result."""
    inputs: dict[str, Any]
    """By name, the path of a result or a list of them."""
    code: Code
    source: dict[str, Any]
    """Where a user's files are. Their content is in the result's name; their place is not."""
    threads: int
    after: list["Job"] = field(default_factory=list)
    """The jobs that make its inputs. A frozen job has only their paths."""
    indirect_code: str | None = None
    """A digest of what its plug-ins, and those of the jobs before it, import. None without any."""

    may_diverge: bool = False
    """Whether it serves a candidate of `tune`, and so may end in NaN without stopping the run."""

    finished: bool = False
    """Whether the store held a result that counts when the job was planned."""
    outdated: str | None = None
    """Why the stored result, if there is one, does not count. It stays until it is replaced."""
    content: str | None = None
    """A digest of the stored result's header, which changes whenever the result is remade."""
    expected: str | None = None
    """The fingerprint that a lost result must have again, for later ones to stay finished."""

    planned_code: str | None = None
    """The digest that its code had when the run began. None accepts any."""
    plugin_sources: list[str] = field(default_factory=list)
    device: str = "cpu"
    gpus: dict[str, float] = field(default_factory=dict)
    """The GPUs asked of Slurm, with their compute capability."""
    at_once: int = 1
    """The jobs that share its GPU, itself included."""
    save_every_seconds: float = 300

    def frozen(self) -> dict[str, Any]:
        """As plain data, for a process that never reads the config."""
        own = {each.name: getattr(self, each.name) for each in _FIELDS if each.name != "after"}
        stage = f"{self.stage.module}:{self.rule}"
        own |= {"store": str(self.store), "settings": dict(self.settings), "code": vars(self.code)}
        return own | {"stage": stage}

    @classmethod
    def thaw(cls, frozen: dict[str, Any]) -> Self:
        kinds: dict[str, Any] = {"stage": resolve_name, "store": Path, "settings": RunSettings}
        kinds["code"] = lambda code: Code(**{name: tuple(each) for name, each in code.items()})
        return cls(**frozen | {name: kind(frozen[name]) for name, kind in kinds.items()})

    @property
    def rule(self) -> str:
        return self.stage.rule

    @property
    def token(self) -> str:
        return self.name.rpartition("-")[2]

    @property
    def gpu_load(self) -> Load:
        return self.stage.gpu(self) if callable(self.stage.gpu) else self.stage.gpu

    @cached_property
    def folder(self) -> JobFolder:
        return JobFolder(self.store / self.stage.folder / self.name)

    @cached_property
    def result(self) -> str:
        return str(self.folder.result)

    @cached_property
    def marker(self) -> str:
        """The output that Snakemake knows. It orders the jobs of one run, and says no more."""
        return f"{self.folder.path}/{MARKER}"

    def input(self, name: str) -> Result:
        return Result(self.inputs[name])

    def all_inputs(self, name: str) -> list[Result]:
        return [Result(path) for path in self.inputs.get(name, [])]

    def made_from(self) -> dict[str, str]:
        """Fingerprints of everything upstream, after checking that the inputs agree on them.

        They can differ when `keep_old_results` keeps clients whose split newer code has remade.
        """
        known: dict[str, tuple[str, str]] = {}
        for own, path, passes_on in parts_of(self.inputs):
            info = Result(path).info
            parts = (info["made_from"] if passes_on else {}) | {own: info["fingerprint"]}
            for part, fingerprint in parts.items():
                expected, witness = known.setdefault(part, (fingerprint, path))
                if fingerprint != expected:
                    raise UserError(
                        f"{witness} and {path} come from different versions of the {part}. "
                        "Run the workflow again, with `keep_old_results: false` if it is on."
                    )
        return {part: fingerprint for part, (fingerprint, _) in known.items()}

    def read_other_groups(self, stored: Result) -> bool:
        """The test samples' groups are in no name and no fingerprint, since nothing learns them."""
        return stored.info["provenance"].get("groups") not in (None, self.source.get("groups"))

    def ran_this_code(self) -> bool:
        """Whether the user's modules are as the stored result found them."""
        if not self.indirect_code:
            return True
        if not self.folder.plugin_record.exists():
            # A result from before there were such records answers for the code as it is now.
            with suppress(OSError):  # a store may be read-only
                self.record_code(self.folder.plugin_record, unnamed_modules(self.code.plugins))
            return True
        code, files = self.folder.recorded_plugin_code()
        # A file that is gone may have been generated, as some libraries do.
        present = (path for path in files if Path(path).exists())
        return code == self.indirect_code and all(
            digest_of_file(Path(p)) == files[p] for p in present
        )

    def record_code(self, path: Path, files: dict[str, str]) -> None:
        """With the files that its inputs recorded, which may be deleted before it."""
        for _, result, _ in parts_of(self.inputs):
            files = files | JobFolder(Path(result).parent).recorded_plugin_code()[1]
        write_text(path, json.dumps({"indirect": self.indirect_code, "files": files}))

    def path(self, name: str) -> Path:
        """Where to write a file that is to lie beside the result."""
        return self.folder.staging / name

    def save_weights(self, name: str, weights: Mapping[str, Any], classes: list[str]) -> None:
        """Store a plain state dict beside the result."""
        arrays = {key: np.asarray(value) for key, value in weights.items()}
        header = {"classes": classes, "settings": self.settings}
        save_result(self.path(f"{name}.safetensors"), arrays, header)

    def check_source_unchanged(self) -> None:
        source = self.source
        if source and content_digest(source["files"], source["cache"]) != source["digest"]:
            raise UserError(f"{source['path']} changed after this run began. Start the run again.")


_FIELDS = fields(Job)


@dataclass(frozen=True)
class Product:
    arrays: dict[str, np.ndarray]
    info: dict[str, Any]
