"""The user's modules that a plug-in imports, wherever Python finds them and however it is asked."""

import ast
import os
import sys
import sysconfig
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from oneshot_fl.config.code import PACKAGE
from oneshot_fl.config.identity import digest
from oneshot_fl.config.plugin_code import (
    PURE_DECORATORS,
    digest_and_imports,
    module_files,
    reachable_from,
)
from oneshot_fl.config.registry import PLUGINS, Place
from oneshot_fl.config.syntax import canonical, imported_names, reachable

# Code with one of these can reach definitions that it never names.
_LOOKUPS = ("__subclasses__", "__init_subclass__", "'metaclass'", "'globals'", "'getmembers'")
_IMPORTS_BY_NAME = ("'import_module'", "'__import__'")
_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))
_executed: dict[frozenset[str], set[str]] = defaultdict(set)
_watchers: list[list[str]] = []

Trees = dict[Path, ast.Module]


def _is_library(path: Path) -> bool:
    """A new version of one re-runs nothing."""
    installed = any(part.endswith("-packages") for part in path.parts)
    is_ours = path.resolve().is_relative_to(PACKAGE)  # a job may reach this package by a link
    return installed or is_ours or path.is_relative_to(_STANDARD_LIBRARY)


def _is_main_block(statement: ast.stmt) -> bool:
    test = isinstance(statement, ast.If) and not statement.orelse and ast.unparse(statement.test)
    return test == "__name__ == '__main__'"


def _tree(file: Path) -> ast.Module:
    """Without what runs only as a script."""
    body = ast.parse(file.read_bytes(), file).body
    return ast.Module([each for each in body if not _is_main_block(each)], [])


def _files_behind(name: str, importer: Path, package: str) -> list[Path]:
    """The user's files that importing `name` runs. The plug-in's own `package` may be installed."""
    parts, roots = name.lstrip(".").split("."), []
    if level := len(name) - len(name.lstrip(".")):
        roots = [importer.parents[level - 1]]
    else:
        with suppress(ValueError):  # a module that was made by hand
            spec = find_spec(parts[0])
            file = [str(spec.origin)] if spec and spec.has_location else []
            found = (Path(p).absolute() for p in (spec and spec.submodule_search_locations) or file)
            roots = [path.parent for path in found if parts[0] == package or not _is_library(path)]
    return [file for root in roots for file in module_files(root, parts)]


def _with_imports(file: Path, tree: ast.Module, package: str) -> Trees:
    trees, pending = {file: tree}, [file]
    while pending:
        importer = pending.pop()
        for name in imported_names(trees[importer]):
            new = set(_files_behind(name, importer, package)) - trees.keys()
            trees |= {found: _tree(found) for found in new}
            pending += new
    return trees


def _mentions(words: Iterable[str], trees: Iterable[ast.Module]) -> bool:
    codes = [repr(canonical(tree)) for tree in trees]
    return any(word in code for word in words for code in codes)


def imported_trees(place: Place) -> Trees:
    """The modules that a function names, and the effects of the others that its file imports."""
    file, module, function, pure = place
    whole, package = _tree(file), module.partition(".")[0]
    every = _with_imports(file, whole, package)
    trees = _with_imports(file, reachable_from(whole, function, pure), package)
    for other in sorted(every.keys() - trees.keys()):
        if (effects := reachable(every[other], set(), PURE_DECORATORS)).body:
            reached = _with_imports(other, effects, package)
            trees = trees | reached | {other: trees.get(other, effects)}
    return every if _mentions(_LOOKUPS, trees.values()) else trees


@cache
def imported_code(place: Place) -> tuple[str, tuple[str, ...]]:
    return digest_and_imports(imported_trees(place).values())


def _note(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "exec" and _watchers:
        for files in _watchers:
            files.append(getattr(arguments[0], "co_filename", ""))


@cache
def _listen() -> None:
    sys.addaudithook(_note)


@contextmanager
def noting_imports() -> Iterator[None]:
    """The files that run count for the plug-ins that register meanwhile, or else for all."""
    _listen()
    before, files = dict(PLUGINS), list[str]()
    _watchers.append(files)
    try:
        yield
    finally:
        _watchers[:] = [other for other in _watchers if other is not files]
    registered = frozenset(key for key, plugin in PLUGINS.items() if before.get(key) is not plugin)
    _executed[registered].update(files)


def digest_of_file(file: Path) -> str:
    try:
        return digest(repr(canonical(_tree(file))))
    except SyntaxError:
        return "not valid"


def _named_by(plugins: Iterable[str]) -> Trees:
    places = {(file, module) for key in plugins for file, module, *_ in PLUGINS[key].places}
    found = (_with_imports(file, _tree(file), module.partition(".")[0]) for file, module in places)
    return {file: tree for trees in found for file, tree in trees.items()}


def plugin_files() -> set[Path]:
    """Each of the user's files that the loaded plug-ins run."""
    return {*_named_by(PLUGINS), *(Path(file).resolve() for file in unnamed_modules(PLUGINS))}


def unnamed_modules(plugins: Collection[str]) -> dict[str, str]:
    """Digests of the user's files that ran for these plug-ins, although no statement names them."""
    if not plugins:
        return {}
    own = (ran for keys, ran in _executed.items() if not keys or not keys.isdisjoint(plugins))
    paths = {Path(path).absolute() for ran in (*own, *_watchers) for path in ran}
    files = {file for file in paths if file.suffix == ".py" and not _is_library(file)}
    files -= (named := _named_by(PLUGINS)).keys()
    codes = (imported_trees(place) for key in plugins for place in PLUGINS[key].places)
    if _mentions(_IMPORTS_BY_NAME, (tree for trees in codes for tree in trees.values())):
        # Importing a module runs nothing if another plug-in has loaded it.
        files |= named.keys() - {Path(plugin.file) for plugin in PLUGINS.values()}
    return {os.path.relpath(file): digest_of_file(file) for file in files if file.exists()}
