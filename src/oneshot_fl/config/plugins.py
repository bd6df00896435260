"""A user's own methods, models, partitions and figures: how they register and are loaded."""

import inspect
import re
import sys
import traceback
from collections.abc import Callable, Iterable, Set
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from oneshot_fl.config.code import PACKAGE
from oneshot_fl.config.identity import digest
from oneshot_fl.config.plugin_code import PURE_DECORATORS, reachable_code
from oneshot_fl.config.plugin_imports import imported_code, noting_imports
from oneshot_fl.config.registry import (
    BUILT_IN_MODULES,
    MODELS,
    PARTITION_KEYS,
    PARTITIONS,
    PLUGINS,
    RESNETS,
    Place,
    Plugin,
)
from oneshot_fl.config.targets import KINDS
from oneshot_fl.errors import UserError

Function = TypeVar("Function", bound=Callable[..., Any])
_loaded: dict[Path, bytes] = {}


def arguments_of(function: Callable[..., Any]) -> list[str]:
    return list(inspect.signature(function).parameters)


def call_with(function: Callable[..., Any], *first: object, **offered: object) -> Any:
    """Call it with those of the offered arguments that it names."""
    wanted = arguments_of(function)
    return function(*first, **{name: value for name, value in offered.items() if name in wanted})


def add_function(
    kind: str,
    name: str,
    function: Callable[..., Any],
    taken: Iterable[str],
    offered: Set[str],
    first: int = 0,
    settings: type | None = None,
) -> None:
    """Check a function that a decorator got, and note its code. `first` arguments go by place."""
    if not (inspect.isroutine(plain := inspect.unwrap(function)) or inspect.isclass(plain)):
        raise UserError(f"The {kind} `{name}` is {function!r:.60}. Give a function or a class.")
    file = Path(inspect.getfile(plain)).absolute()
    earlier = PLUGINS.get(f"{kind}/{name}")
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,39}", name):
        raise UserError(f"A {kind} cannot be named {name!r}. Use letters, digits and underscores.")
    if earlier.file != str(file) if earlier else name in taken:
        raise UserError(f"The name `{name}` in {file} is taken. Give that {kind} another.")
    if unknown := [key for key in arguments_of(function)[first:] if key not in offered]:
        raise UserError(
            f"The {kind} `{name}` takes `{unknown[0]}`. It may take: {', '.join(sorted(offered))}."
        )
    if function.__module__.startswith(f"{PACKAGE.name}."):
        BUILT_IN_MODULES[f"{kind}/{name}"] = function.__module__
        return
    if not file.is_file():
        raise UserError(f"The {kind} `{name}` is in no file, so jobs cannot load it. Save it.")
    caller = sys._getframe(2).f_globals
    other, own_name = Path(caller.get("__file__", file)).absolute(), function.__name__
    is_hook = kind in ("loss", "upload")
    pure = PURE_DECORATORS if is_hook else ()
    places: list[Place] = [(file, function.__module__, own_name, pure)]
    if is_hook:
        # One that the caller does not know by name was made in the call, as in `loss=make(3)`.
        known = own_name if caller.get(own_name) is function else None
        places.append((other, caller["__name__"], known, pure))
        if settings and not (module := settings.__module__).startswith(f"{PACKAGE.name}."):
            places.append((Path(inspect.getfile(settings)), module, settings.__name__, pure))
    elif other != file:
        # That file may have shaped the function, as with `register_method("top")(make(3))`.
        places.append((other, caller["__name__"], None, pure))
    codes, imports = zip(*(reachable_code(*place) for place in dict.fromkeys(places)), strict=True)
    code = digest(codes) if is_hook or other != file else codes[0]
    PLUGINS[f"{kind}/{name}"] = Plugin(function, str(file), code, sum(imports, ()), (*places,))


def register_model(name: str) -> Callable[[Function], Function]:
    """Add a value for the setting `model`.

    The function may take `classes`, `width`, `features` (the number of values in one sample) and
    `image_size` (for images alone). It returns a `torch.nn.Module` that maps a batch to logits:

        @register_model("linear")
        def linear(classes, image_size):
            return nn.Sequential(nn.Flatten(), nn.Linear(3 * image_size**2, classes))
    """

    def register(function: Function) -> Function:
        add_function(
            "model", name, function, RESNETS, {"classes", "features", "image_size", "width"}
        )
        MODELS[name] = None
        return function

    return register


def register_partition(name: str) -> Callable[[Function], Function]:
    """Add a value for the setting `partition`.

    The function may take `labels`, `clients`, `alpha`, `shards_per_client` and `seed`, and returns
    an array of sample indices per client:

        @register_partition("in_turn")
        def in_turn(labels, clients):
            return [np.arange(start, len(labels), clients) for start in range(clients)]
    """

    def register(function: Function) -> Function:
        add_function(
            "partition", name, function, PARTITIONS, {"labels", "clients", "seed", *PARTITION_KEYS}
        )
        PARTITIONS[name] = set(arguments_of(function)) & PARTITION_KEYS
        return function

    return register


def register_figure(name: str) -> Callable[[Function], Function]:
    """Add a `kind` of target, for a figure that no declaration can give.

    The function may take `study` (a `StudyResults`), `figure` (an empty matplotlib figure with the
    config's width and font) and `label`, which gives the label of a column, or of a column's
    value. It draws on `figure`, and returns the numbers that it drew as a DataFrame:

        @register_figure("worst_seed")
        def worst_seed(study, figure, label):
            worst = study.metrics.groupby("method")["accuracy"].min()
            figure.subplots().barh([label("method", name) for name in worst.index], worst)
            return worst.reset_index()
    """

    def register(function: Function) -> Function:
        add_function("figure", name, function, KINDS, {"study", "figure", "label"})
        return function

    return register


def _load_file(path: Path) -> None:
    content = path.read_bytes()
    if _loaded.get(path) == content:
        return
    module = ModuleType(f"plugin_{digest(str(path))}")
    module.__file__, sys.modules[module.__name__] = str(path), module
    exec(compile(content, path, "exec"), vars(module))  # not imported: a stale .pyc could stand in
    _loaded[path] = content


def load_plugins(sources: Iterable[str]) -> None:
    """Run these `.py` files, or import these modules, so that they register what they hold."""
    import_module(f"{PACKAGE.name}.methods")  # the built-in ones register in the same way, first
    imported_code.cache_clear()
    for source in sources:
        path = Path(source).expanduser().absolute() if source.endswith(".py") else None
        if path and not path.is_file():
            raise UserError(f"plugins names {source}, but {path} does not exist. Correct the path.")
        for folder in map(str, [path.parent, Path.cwd()] if path else [Path.cwd()]):
            if folder not in sys.path:
                sys.path.append(folder)  # last, so that a file beside it shadows no library
        try:
            with noting_imports():
                _load_file(path) if path else import_module(source)
        except UserError:
            raise
        except Exception as error:
            last = traceback.extract_tb(error.__traceback__)
            lines = [f", line {frame.lineno}" for frame in last if frame.filename == str(path)]
            raise UserError(
                f"The plug-in {source} failed to load{''.join(lines[-1:])}: "
                f"{type(error).__name__}: {error}. Mend it, or remove it from `plugins`."
            ) from error
