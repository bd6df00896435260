"""Digests of this package's source, blind to comments, error messages and formatting.

`shipped.txt` lists each file as it was shipped, so that a user's own edit can be told from ours.
"""

import ast
import hashlib
import re
from collections.abc import Iterable
from functools import cache
from importlib.util import resolve_name
from pathlib import Path

from oneshot_fl.config.syntax import canonical, imported_names, without_planning

PACKAGE = Path(__file__).resolve().parents[1]
SHIPPED = Path(__file__).with_name("shipped.txt")
# These parts move, name and check data, but compute no result. Editing them re-runs nothing.
_PLUMBING = {"api", "errors", "store", "cli", "plan", "cluster", "sites"}
_PLUMBING |= {"project"}  # the workflow's files, which a wheel carries inside the package
_PLUMBING |= {"data.catalog", "data.damage", "data.detect", "data.messages"}
_PLUMBING |= {"data.depth", "data.summary", "models.hub", "training.machine", "training.streams"}
_PLUMBING |= {"stages.cost", "stages.job", "stages.method", "stages.planner", "stages.stage"}
# A job names those of these that it uses, such as its dataset's reader.
_OPTIONAL = tuple(
    f"{PACKAGE.name}.{name}" for name in ("data.readers", "data.stamps", "training.soup")
)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:12]


def _is_computing_constant(name: str) -> bool:
    """A limit only decides what is refused."""
    return name.isupper() and not name.startswith("MAX_")


def _is_plumbing(parts: list[str]) -> bool:
    return not {parts[0], ".".join(parts[:2])}.isdisjoint(_PLUMBING)


def module_file(name: str) -> Path | None:
    """The file behind an imported name, if it can change a result. Of `config`, constants can."""
    package, *parts = name.split(".")
    if package != PACKAGE.name or not parts or _is_plumbing(parts):
        return None
    if parts[0] == "config" and not _is_computing_constant(parts.pop()):
        return None
    base = PACKAGE.joinpath(*parts)
    return next((p for p in (base.with_suffix(".py"), base / "__init__.py") if p.is_file()), None)


@cache
def _tree(path: Path) -> ast.Module:
    tree = ast.parse(path.read_bytes(), path)
    if path.parent.name != "config":
        return without_planning(tree)
    constants: list[ast.stmt] = [
        statement
        for statement in tree.body
        if isinstance(statement, ast.Assign)
        and isinstance(statement.value, ast.Constant | ast.BinOp | ast.UnaryOp)
        and _is_computing_constant(ast.unparse(statement.targets[0]))
    ]
    return ast.Module(constants, [])


@cache
def _imports(path: Path) -> frozenset[str]:
    package = ".".join(path.parent.relative_to(PACKAGE.parent).parts)
    return frozenset(resolve_name(name, package) for name in imported_names(_tree(path)))


def _kernel(path: Path) -> bytes:
    """A module's code includes the C file of the same name."""
    kernel = path.with_suffix(".c")
    return kernel.read_bytes() if kernel.is_file() else b""


def _bytes_digest(path: Path) -> str:
    return _digest(path.read_bytes() + _kernel(path))


def _code_digest(path: Path) -> str:
    in_c = re.sub(rb"/\*.*?\*/|//[^\n]*", b" ", _kernel(path), flags=re.DOTALL)
    return _digest(
        b" ".join([repr(canonical(_tree(path))).encode(), *re.findall(rb"\w+|\S", in_c)])
    )


@cache
def _computing_files() -> list[Path]:
    files = sorted(PACKAGE.rglob("[!.]*.py"))
    return [f for f in files if not _is_plumbing([*f.relative_to(PACKAGE).with_suffix("").parts])]


def shipped_list() -> str:
    """What `shipped.txt` should say: each file, and the digests of its bytes and of its code."""
    return "".join(
        f"{path.relative_to(PACKAGE)} {_bytes_digest(path)} {_code_digest(path)}\n"
        for path in _computing_files()
    )


@cache
def _shipped() -> dict[Path, list[str]]:
    lines = map(str.split, SHIPPED.read_text(encoding="utf-8").splitlines())
    return {PACKAGE / name: digests for name, *digests in lines}


@cache
def _edit(path: Path) -> str | None:
    """The digest of a file's code, unless that is as shipped. Equal bytes spare the parsing."""
    of_bytes, of_code = _shipped().get(path, (None, None))
    if _bytes_digest(path) == of_bytes or (now := _code_digest(path)) == of_code:
        return None
    return now


@cache
def _has_other_bytes() -> bool:
    shipped = _shipped()
    return any(_bytes_digest(path) not in shipped.get(path, ()) for path in _computing_files())


@cache
def source_files(*modules: str) -> list[Path]:
    """The files of `modules` and of every module of this package that they import."""
    found: set[Path] = set()
    pending = list(modules)
    while pending:
        module = pending.pop()
        if (path := module_file(module)) and path not in found:
            found.add(path)
            is_named = module.startswith(_OPTIONAL)
            pending += [n for n in _imports(path) if is_named or not n.startswith(_OPTIONAL)]
    return sorted(found)


@cache
def edits(*modules: str) -> list[str]:
    """Digests of those of their files that differ from what was shipped."""
    return [*filter(None, map(_edit, source_files(*modules)))] if _has_other_bytes() else []


@cache
def source_digest(*modules: str) -> str:
    """A digest of all their code, for work that is cheap to redo and so trains nothing."""
    files = (path for path in source_files(*modules) if path.parent.name != "training")
    digests = (_edit(path) or _shipped()[path][1] for path in files)
    return _digest("".join(digests).encode())


def assets_digest(folders: Iterable[str]) -> str:
    """A digest of the templates and tables that ship in these subpackages."""
    paths = sorted(path for folder in folders for path in (PACKAGE / folder).rglob("[!.]*.*"))
    assets = (p for p in paths if p.suffix not in (".py", ".pyc") and "__pycache__" not in p.parts)
    return _digest(b"".join(path.read_bytes() for path in assets))


if __name__ == "__main__":
    SHIPPED.write_text(shipped_list(), encoding="utf-8")
