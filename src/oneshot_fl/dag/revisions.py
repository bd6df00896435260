"""Keeps config/revisions.json, which says what today's source digests stand for.

Run by `make revisions`. Its arguments name the modules whose numbers were changed on purpose.
The jobs that run one of those get a new revision, and all others keep theirs.
"""

import json
import sys
from collections.abc import Collection, Iterator

from oneshot_fl.config.code import PACKAGE, REVISIONS, source_digest, source_files
from oneshot_fl.config.methods import METHODS
from oneshot_fl.config.registry import PARTITIONS
from oneshot_fl.dag.method_jobs import ENTRIES

_PLAIN = "backbone weights features pretraining summary"
_AFTER_A_SPLIT = "ensemble selection stage fusion statistics"


def kinds_of_job() -> Iterator[list[str]]:
    """The modules that each kind of job starts from, without the package's name."""
    readers = sorted(path.stem for path in (PACKAGE / "data/readers").glob("[a-z]*.py"))
    yield from (["jobs.dataset", f"data.readers.{reader}"] for reader in readers)
    yield from ([f"jobs.{entry}"] for entry in _PLAIN.split())
    kinds = [[f"jobs.{entry}"] for entry in _AFTER_A_SPLIT.split()]
    kinds += [["jobs.client"], ["jobs.client", "training.soup"]]
    kinds += [[entry] for entry in ("jobs.split", *ENTRIES.values())]  # a plug-in's
    kinds += [["jobs.split", partition.module] for partition in PARTITIONS.values()]
    kinds += [[ENTRIES[method.rule], method.module] for method in METHODS.values()]
    for kind in kinds:
        kind = [module.removeprefix("oneshot_fl.") for module in kind if module]
        yield from (kind, [*kind, "data.stamps"])


def table(changed: Collection[str] = ()) -> str:
    """For each kind of job, the digest that first gave its numbers, and today's."""
    known, lines = json.loads(REVISIONS.read_text(encoding="utf-8")), {}
    corrected = {PACKAGE.joinpath(*module.split(".")).with_suffix(".py") for module in changed}
    if unknown := [path for path in corrected if not path.is_file()]:
        sys.exit(f"There is no {unknown[0]}. Name modules as in `methods.dense`.")
    for kind in kinds_of_job():
        name, modules = " ".join(kind), [f"oneshot_fl.{module}" for module in kind]
        today = source_digest(*modules)
        is_new = name not in known or not corrected.isdisjoint(source_files(*modules))
        lines[name] = f'"{name}": ["{today if is_new else known[name][0]}", "{today}"]'
    return "{\n" + ",\n".join(lines.values()) + "\n}\n"


if __name__ == "__main__":
    REVISIONS.write_text(table(sys.argv[1:]), encoding="utf-8")
