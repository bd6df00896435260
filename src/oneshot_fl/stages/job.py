"""A `Job` is one stage with its settings and inputs. The same object is planned and run."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, Self

import numpy as np

from oneshot_fl.config.plugin_imports import digest_of_file, unnamed_modules
from oneshot_fl.config.revisions import Code
from oneshot_fl.config.run_settings import RunSettings
from oneshot_fl.errors import UserError
from oneshot_fl.stages.method import METHODS, Method
from oneshot_fl.stages.stage import Load, Stage
from oneshot_fl.store.files import content_digest, write_text
from oneshot_fl.store.job_folder import MARKER, JobFolder
from oneshot_fl.store.results import Result, save_result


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


def settings_of(stored: Result) -> RunSettings:
    """Those of the job that wrote a result, or a file of weights beside it."""
    return RunSettings(stored.info.get("provenance", stored.info).get("settings", ()))


@dataclass(frozen=True)
class Execution:
    """How one run computes a job. None of it is in the result's name."""

    device: str = "cpu"
    gpus: dict[str, float] = field(default_factory=dict)
    """The GPUs asked of Slurm, with their compute capability."""
    at_once: int = 1
    """The jobs that share its GPU, itself included."""
    save_every_seconds: float = 300
    plugin_sources: list[str] = field(default_factory=list)
    planned_code: str | None = None
    """The digest that its code had when the run began. None accepts any."""
    expected: str | None = None
    """The fingerprint that a lost result must have again, for later ones to stay finished."""
    may_diverge: bool = False
    """Whether it serves a candidate of `tune`, and so may end in NaN without stopping the run."""


@dataclass(frozen=True)
class Drawing:
    """What a job that writes tables or figures has in place of settings."""

    function: str
    """As `module:name`."""
    arguments: dict[str, Any]
    recipe: str
    """A digest of those, and of its code."""
    side_outputs: list[str] = field(default_factory=list)
    """Files that its rule does not name, since not every config gives all of them."""


@dataclass(frozen=True, eq=False)
class Job:
    stage: Stage
    name: str
    """The rule's wildcard: its folder below the stage's part of the store, or a study or figure."""
    store: Path
    code: Code
    settings: RunSettings = field(default_factory=RunSettings)
    """Only the settings in the result's name, so no other setting can change the result."""
    inputs: dict[str, Any] = field(default_factory=dict)
    """By name, the path of a result or a list of them."""
    after: tuple["Job", ...] = ()
    """The jobs that make its inputs. A job in plain data has only their paths."""
    source: dict[str, Any] = field(default_factory=dict)
    """Where a user's files are. Their content is in the result's name; their place is not."""
    threads: int = 1
    indirect_code: str | None = None
    """A digest of what its plug-ins, and those of the jobs before it, import. None without any."""
    drawing: Drawing | None = None
    execution: Execution = Execution()

    def to_plain(self) -> dict[str, Any]:
        """For a process that never reads the config."""
        own = {name: getattr(self, name) for name in _PLAIN_FIELDS}
        own |= {name: (part := getattr(self, name)) and vars(part) for name in _PARTS}
        stage = f"{self.stage.module}:{self.rule}"
        return own | {"stage": stage, "store": str(self.store), "settings": dict(self.settings)}

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> Self:
        code = {name: tuple(each) for name, each in plain["code"].items()}
        return cls(
            resolve_name(plain["stage"]),
            store=Path(plain["store"]),
            code=Code(**code),
            settings=RunSettings(plain["settings"]),
            drawing=plain["drawing"] and Drawing(**plain["drawing"]),
            execution=Execution(**plain["execution"]),
            **{name: plain[name] for name in _PLAIN_FIELDS},
        )

    @property
    def rule(self) -> str:
        return self.stage.rule

    @property
    def token(self) -> str:
        return self.name.rpartition("-")[2]

    @property
    def method(self) -> Method:
        """The one whose server step, upload or loss it calls."""
        role = self.settings.role
        return METHODS[role.method or role.upload or role.loss]

    @property
    def is_per_client(self) -> bool:
        return self.settings.role.client is not None

    @property
    def client(self) -> int:
        assert self.settings.role.client is not None
        return self.settings.role.client

    @property
    def precision(self) -> str:
        return self.settings.training.precision if self.stage.follows_precision else "fp32"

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

    @property
    def outputs(self) -> list[str]:
        """What its rule declares."""
        return self.stage.files_of(self.store.parent, self.name) or [self.marker]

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

    def was_prepared_otherwise(self, stored: Result, keeps_old: bool) -> bool:
        """Whether a user's dataset has to be prepared again, although its name is the same.

        Its groups are in no name, and version 0.1.0 kept neither them nor copies together.
        """
        recorded = stored.info["provenance"].get("preparation")
        return recorded != self.source.get("preparation") and bool(recorded or not keeps_old)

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


_PLAIN_FIELDS = ("name", "inputs", "source", "threads", "indirect_code")
_PARTS = ("code", "drawing", "execution")


@dataclass(frozen=True)
class Product:
    arrays: dict[str, np.ndarray]
    info: dict[str, Any]
