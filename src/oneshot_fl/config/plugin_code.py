"""A digest of the user's code that one plug-in can reach, so that editing another re-runs nothing.

In the plug-in's own file that is what its function names, what those name in turn, and any
statement that may have an effect. Beside it, it is every file that this code imports.
This digest is in the names of stored results, so `plugin_imports` covers what it misses.
"""

import ast
from collections.abc import Collection
from importlib.util import find_spec
from pathlib import Path

from oneshot_fl.config.code import PACKAGE
from oneshot_fl.config.identity import digest
from oneshot_fl.config.syntax import canonical, imported_names, only_defines, reachable
from oneshot_fl.errors import UserError

PURE_DECORATORS = ("no_grad", "inference_mode", "dataclass", "cache")


def reachable_from(tree: ast.Module, function: str | None, pure: tuple[str, ...]) -> ast.Module:
    if not any(function in only_defines(statement, pure) for statement in tree.body):
        return tree  # it was made in a way that cannot be followed
    return reachable(tree, {str(function)}, pure)


def module_files(root: Path, parts: list[str]) -> list[Path]:
    """The files below `root` that run when the module of these dotted parts is imported."""
    bases = [root.joinpath(*parts[:end]) for end in range(1, len(parts) + 1)]
    files = [file for base in bases for file in (Path(f"{base}.py"), base / "__init__.py")]
    return [file for file in files if file.is_file()]


def digest_and_imports(trees: Collection[ast.Module]) -> tuple[str, tuple[str, ...]]:
    """The digest of this code, and the modules of this package that it imports."""
    names = {name for tree in trees for name in imported_names(tree)}
    ours = sorted(name for name in names if name.startswith(f"{PACKAGE.name}."))
    return digest(sorted(repr(canonical(tree)) for tree in trees)), tuple(ours)


def _local_files(name: str, importer: Path, root: Path, package: str | None) -> list[Path]:
    """The user's files that importing `name` runs."""
    parts = name.lstrip(".").split(".")
    if level := len(name) - len(name.lstrip(".")):
        root = importer.parents[level - 1]
    elif package not in (None, parts[0]) or parts[0] == PACKAGE.name:
        return []
    if (files := module_files(root, parts)) and not level:
        _check_is_the_one_imported(parts[0], root)
    return files


def _check_is_the_one_imported(name: str, root: Path) -> None:
    spec = find_spec(name)
    places = [*(spec.submodule_search_locations or [str(spec.origin)])] if spec else []
    if places and root.resolve() not in {Path(place).parent.resolve() for place in places}:
        raise UserError(
            f"A plug-in in {root} imports `{name}`, which is there, but Python finds {places[0]} "
            "first. Rename one of the two."
        )


def reachable_code(
    file: Path, module: str, function: str | None, pure: tuple[str, ...] = ()
) -> tuple[str, tuple[str, ...]]:
    root = file.parents[module.count(".") + (file.name == "__init__.py")]
    # Beside an installed package lie all other libraries, whose versions re-run nothing.
    package = module.partition(".")[0] if root.name.endswith("-packages") else None
    whole = ast.parse(file.read_bytes(), file)
    trees, pending = {file: reachable_from(whole, function, pure)}, [file]
    while pending:
        importer = pending.pop()
        for name in sorted(imported_names(trees[importer])):
            for found in _local_files(name, importer, root, package):
                if found == file and trees[file] is not whole:  # other files may use all of it
                    trees[file] = whole
                    pending.append(file)
                elif found not in trees:
                    trees[found] = ast.parse(found.read_bytes(), found)
                    pending.append(found)
    return digest_and_imports(trees.values())
