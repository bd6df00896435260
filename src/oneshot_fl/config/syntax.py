"""The part of a module's syntax tree that can change a result."""

import ast

_KINDS = ("method", "model", "partition", "stage", "figure")
_REGISTERING = tuple(f"register_{kind}" for kind in _KINDS)
# The arguments of a registration that compute a result. The others only plan or present one.
_COMPUTING = {"settings", "loss", "loss_settings", "upload", "upload_settings", "client_weights"}


def canonical(node: object) -> object:
    """The syntax tree without docstrings, error messages, or fields that only some Pythons have."""
    if isinstance(node, ast.Raise):
        return "Raise"
    if isinstance(node, ast.Constant):
        return repr(node.value)
    if isinstance(node, ast.AST):
        fields = ((name, canonical(value)) for name, value in ast.iter_fields(node))
        return type(node).__name__, [field for field in fields if field[1] not in (None, [])]
    if isinstance(node, list):
        return [
            canonical(item)
            for item in node
            if not (isinstance(item, ast.Expr) and isinstance(item.value, ast.Constant))
        ]
    return node


def imported_names(tree: ast.AST) -> frozenset[str]:
    """Every name that may be a module. A relative one keeps its leading dots."""
    names: set[str] = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            module = "." * node.level + (node.module or "")
            joint = "." if node.module else ""
            names |= {module, *(module + joint + alias.name for alias in node.names)}
    return frozenset(names)


def only_defines(statement: ast.stmt, pure: tuple[str, ...] = ()) -> set[str]:
    """The names that a statement binds, if it does nothing else. Otherwise none.

    `pure` names the decorators that have no effect of their own.
    """
    match statement:
        case ast.FunctionDef() | ast.ClassDef():
            others = [d for d in statement.decorator_list if not _registers(d)]
            named = (ast.unparse(d.func if isinstance(d, ast.Call) else d) for d in others)
            return {statement.name} if all(n.rpartition(".")[2] in pure for n in named) else set()
        case ast.Import() | ast.ImportFrom():
            return {(a.asname or a.name).partition(".")[0] for a in statement.names} - {"*"}
        case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
            calls = any(isinstance(node, ast.Call) for node in ast.walk(statement))
            return set() if calls else {name}
    return set()


def _registers(decorator: ast.expr) -> bool:
    return isinstance(decorator, ast.Call) and ast.unparse(decorator.func).endswith(_REGISTERING)


def _single_imports(statement: ast.stmt) -> list[ast.stmt]:
    """So that one more name in an import line counts only where it is used."""
    if isinstance(statement, ast.ImportFrom):
        return [ast.ImportFrom(statement.module, [a], statement.level) for a in statement.names]
    return [statement]


def reachable(tree: ast.Module, wanted: set[str], pure: tuple[str, ...] = ()) -> ast.Module:
    """What defines these names, what that names in turn, and all that may have an effect."""
    statements = [one for statement in tree.body for one in _single_imports(statement)]
    defined = [only_defines(statement, pure) for statement in statements]
    wanted, kept = set(wanted), list[ast.stmt]()
    while True:
        now = [
            s for s, names in zip(statements, defined, strict=True) if not names or names & wanted
        ]
        if len(now) == len(kept):
            return ast.Module(kept, [])
        kept = now
        wanted |= {node.id for s in kept for node in ast.walk(s) if isinstance(node, ast.Name)}


def without_planning(tree: ast.Module) -> ast.Module:
    """Drops a registration's other arguments, and the private names and imports that they use."""
    functions = [each for each in tree.body if isinstance(each, ast.FunctionDef)]
    registered = [each for each in functions if any(map(_registers, each.decorator_list))]
    if not registered:
        return tree
    for function in registered:
        calls = [d for d in function.decorator_list if isinstance(d, ast.Call) and _registers(d)]
        function.decorator_list = [d for d in function.decorator_list if d not in calls]
        function.decorator_list += [
            k.value for d in calls for k in d.keywords if k.arg in _COMPUTING
        ]
    own = (each for each in tree.body if not isinstance(each, ast.Import | ast.ImportFrom))
    public = {name for each in own for name in only_defines(each) if not name.startswith("_")}
    return reachable(tree, public | {function.name for function in registered})
