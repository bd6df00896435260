"""What a `weights` value points to."""

import json
import re
import zipfile
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

from oneshot_fl.errors import UserError
from oneshot_fl.store.results import Result

FILE_SUFFIXES = (".safetensors", ".pt", ".pth", ".bin", ".ckpt", ".tar", ".pkl", ".torch")
_NAME_BYTES = 2**24
PRETRAINED = "pretrained:"
AS_TORCHVISION = "as_torchvision"


def weights_file(source: str) -> tuple[Path, list[str]]:
    """`run.pth#teacher` is a file, and a choice among what it holds. Its name may have a `#`."""
    words = source.split("#")
    for count in range(len(words), 0, -1):
        if (path := Path("#".join(words[:count])).expanduser()).is_file():
            return path, words[count:]
    return Path(source).expanduser(), []


def weights_kind(
    source: str,
) -> Literal["random", "torchvision", "hub", "file", "folder", "pretrained"]:
    if source == "random":
        return "random"
    if source.startswith(PRETRAINED):
        return "pretrained"
    if (Path(source).expanduser() / "config.json").is_file():
        return "folder"
    if weights_file(source)[0].is_file():
        return "file"
    if re.fullmatch(r"torchvision/IMAGENET1K_V\d", source):
        return "torchvision"
    if re.fullmatch(r"\w[\w.-]*/[\w.-]+(@[\w.-]+)?", source) and not source.endswith(FILE_SUFFIXES):
        return "hub"
    raise UserError(
        f"weights is {source!r}, but there is no such file. Give the path of an existing file, "
        "`random`, `imagenet`, a name under `pretrained`, or a Hub id such as "
        "`timm/resnet18.tv_in1k`."
    )


def named_resnet(source: str) -> str | None:
    """`resnet50` for `timm/resnet50.a1_in1k`."""
    found = re.match(r"resnet\d+", source.rpartition("/")[2])
    return found[0] if found else None


def trained_with(source: str) -> dict[str, Any]:
    """The settings of published weights, as far as they can be told without torch or a network.

    `fetch_weights` refuses weights that do not fit them, before any client trains.
    """
    path, model = weights_file(source)[0], named_resnet(source.replace("resnet-", "resnet"))
    settings = {"model": model, "norm": "batch", "normalize": "imagenet"}
    return settings | (_in_file(path, path.stat().st_ctime_ns) if path.is_file() else {})


@cache
def _in_file(path: Path, _changed: int) -> dict[str, Any]:
    """What this package recorded in a file of its own, and the kind of its norms."""
    own: dict[str, Any] = {}
    with suppress(UserError, OSError):  # anyone else's file
        info = Result(path).info
        own = info.get("settings") or info.get("provenance", {}).get("settings", {})
    with suppress(OSError, zipfile.BadZipFile):  # `fetch_weights` explains an unreadable one
        own = own | ({} if b"running_var" in _tensor_names(path) else {"norm": "group"})
    return own


def _tensor_names(path: Path) -> bytes:
    """Bytes among which they stand: each format lists its tensors before their values."""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            for name in archive.namelist():
                if name.endswith("data.pkl"):
                    return archive.open(name).read(_NAME_BYTES)
    with path.open("rb") as stream:
        return stream.read(_NAME_BYTES)


def is_transformers_model(source: str) -> bool:
    """Whether a head's `weights` bring their own architecture. Decided with no network."""
    kind = weights_kind(source)
    return kind == "folder" or (kind == "hub" and not named_resnet(source))


def check_installed(library: str, what: str) -> None:
    if not find_spec(library):
        raise UserError(
            f"{what} needs the {library} library. In the folder that oneshot-fl was installed "
            "from, run `pip install '.[hub]'`."
        )


def model_config(source: str, folder: Path) -> dict[str, Any]:
    """The config.json of a model that needs no code from its repository."""
    try:
        config = dict(json.loads((folder / "config.json").read_text(encoding="utf-8-sig")))
    except (OSError, TypeError, ValueError) as error:
        raise UserError(
            f"{source} has no readable config.json ({error}). Give a model that transformers or "
            "timm saved."
        ) from None
    if "AutoModel" in (config.get("auto_map") or ()):
        raise UserError(
            f"{source} needs remote code: `auto_map` in its config.json names code from its "
            "repository, which is never run. Use a model that is built into transformers or timm."
        )
    return config


def check_model_source(source: str) -> None:
    """What can be told of a model of transformers or timm before it is fetched."""
    check_installed("transformers", source)
    if weights_kind(source) == "folder":
        model_config(source, Path(source).expanduser())
