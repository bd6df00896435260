"""How a dataset, a weights file, a site's file, a model or a result is understood, in words."""

import json
import tempfile
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from oneshot_fl.config.keys import DEFAULTS
from oneshot_fl.config.weights import weights_file
from oneshot_fl.data.direct import NAME, open_directly, vectors_in
from oneshot_fl.data.messages import some_of
from oneshot_fl.data.names import printable
from oneshot_fl.data.preview import preview
from oneshot_fl.data.summary import sample_sheet, summarize, summarize_arrays
from oneshot_fl.data.trees import named_as_image
from oneshot_fl.errors import UserError
from oneshot_fl.methods import METHODS
from oneshot_fl.report.flags import flag_of
from oneshot_fl.sites.disclosure import contents, describe_model, describe_sites
from oneshot_fl.sites.files import (
    COMBINED,
    CONTRIBUTIONS,
    RECORD_SUFFIX,
    Contribution,
    open_stored,
    unsealed,
)
from oneshot_fl.sites.receipts import check_outputs, mark_outputs
from oneshot_fl.store.files import atomic_path
from oneshot_fl.store.job_folder import RESULT
from oneshot_fl.store.results import Result

_WEIGHTS_SUFFIXES = {".safetensors", ".pt", ".pth", ".bin", ".ckpt", ".pkl", ".torch"}
_MOST_ROWS = 30


def describe(
    path: Path, sheet: Path | None, reading: Mapping[str, Any], force: bool = False
) -> list[str]:
    """For a dataset, this also writes sample images to `sheet`, or to a temporary file."""
    path = path / RESULT if (path / RESULT).is_file() else path
    file = weights_file(str(path))[0]
    if not file.exists():
        raise UserError(f"{path} does not exist. Check the path.")
    if file.is_file() and named_as_image(file.name):
        raise UserError(f"{path} is one image. Give the dataset's folder, or its label file.")
    if sheet:
        check_outputs("inspect", sheet, force=force)
    if file.name.endswith(RECORD_SUFFIX):
        return _record(file)
    is_stored = file.is_file() and b'"oneshot_fl"' in _safetensors_header(file)
    if not (is_stored or _holds_weights(file)):
        return list(_dataset_files(path, sheet, reading))
    if reading:
        flag = next(iter(reading)).replace("_", "-")
        raise UserError(f"--{flag} is for a dataset's own files, and {path} is not one. Remove it.")
    if is_stored:
        return list(_stored(open_stored(file), sheet))
    from oneshot_fl.models.fetch import describe_weights  # imports torch

    path = path / "model.safetensors" if path.is_dir() else path
    return [f"{path} is a weights file.", *describe_weights(path)]


def _safetensors_header(file: Path) -> bytes:
    with suppress(OSError), file.open("rb") as stream:  # its reader says why it cannot be opened
        length = int.from_bytes(stream.read(8), "little")
        return stream.read(min(length, 10**8)) if stream.read(1) == b"{" else b""
    return b""


def _holds_weights(path: Path) -> bool:
    if path.is_dir():
        return (path / "model.safetensors").is_file()
    is_misnamed = path.suffix == ".tar" and zipfile.is_zipfile(path)  # as torch.save writes it
    is_batch = path.stem.startswith(("data_batch", "test_batch"))
    return is_misnamed or (bool(_WEIGHTS_SUFFIXES & set(path.suffixes)) and not is_batch)


def _dataset_files(path: Path, sheet: Path | None, reading: Mapping[str, Any]) -> Iterator[str]:
    if prepared := vectors_in(path, reading):
        yield f"{path} is a dataset in the format {prepared[1]['format']}."
        yield from _vectors(summarize_arrays(*prepared), sheet)
        return
    with open_directly(path, reading) as (source, format):
        seen = preview(NAME, str(path), source, format)
    yield f"{path} is a dataset in the format {format}."
    total, pixels = sum(seen.summary["counts"].values()), ""
    if source.depth.highest is not None:
        pixels = f", from stored values of {source.depth.lowest:g} to {source.depth.highest:g}"
    if seen.decoded < total:
        pixels += (
            f", in a sample of {seen.decoded:,} of its {total:,} images. The others were not "
            "decoded, so copies are counted only where they are stored alike"
        )
    yield from _dataset(seen.summary, pixels)
    yield _saved(seen.sheet, sheet)


def _vectors(summary: Mapping[str, Any], sheet: Path | None) -> Iterator[str]:
    if sheet:
        raise UserError("--sheet shows images, and this dataset has none. Remove it.")
    if "columns" in summary:
        yield from _columns(summary)
    yield from _dataset(summary, "")


def _columns(summary: Mapping[str, Any]) -> Iterator[str]:
    columns = summary["columns"]
    yield f"{len(columns):,} columns, which give {summary['features']:,} features:"
    width = max(len(printable(name)) for name, *_ in columns[:_MOST_ROWS])
    for name, holds, gaps in columns[:_MOST_ROWS]:
        lacking = f"; missing in {gaps:,} training rows" * bool(gaps)
        yield f"  {printable(name):{width}}  {printable(holds)}{lacking}"
    if len(columns) > _MOST_ROWS:
        yield f"  and {len(columns) - _MOST_ROWS:,} more"


def _dataset(summary: Mapping[str, Any], about_pixels: str) -> Iterator[str]:
    counts, classes, clients = summary["counts"], summary["classes"], summary["clients"]
    trained = f"{counts['train']:,} training {summary.get('noun', 'image')}s"
    yield f"{len(classes):,} classes, {trained}, {counts['test']:,} test:"
    yield from _table("class", classes, summary["class_counts"])
    if clients:
        each = np.array(summary["client_counts"])
        yield f"{len(clients):,} clients:"
        yield from _table("client", clients, {"train": each.sum(1), "classes": (each > 0).sum(1)})
    if "pixel_range" in summary:
        yield "Pixels: {} to {} of 0 to 255{}.".format(*summary["pixel_range"], about_pixels)
    yield from (f"Note: {printable(note)}" for note in summary["notes"])
    yield from [f"Warning: {warning}" for warning in summary["warnings"]] or ["No warnings."]


def _table(title: str, names: Sequence[str], columns: Mapping[str, Any]) -> Iterator[str]:
    shown = [printable(name) for name in names[:_MOST_ROWS]]
    width = max(map(len, [title, *shown]))
    yield f"  {title:{width}}" + "".join(f"{heading:>10}" for heading in columns)
    for row, name in enumerate(shown):
        yield f"  {name:{width}}" + "".join(f"{values[row]:>10,}" for values in columns.values())
    if len(names) > len(shown):
        yield f"  and {len(names) - len(shown):,} more"


def _saved(image: Image.Image, sheet: Path | None) -> str:
    file = sheet or Path(tempfile.mkdtemp(prefix="oneshot-fl-")) / "samples.png"
    with atomic_path(file) as temporary:
        image.save(temporary, "PNG")
    mark_outputs("inspect", *filter(None, [sheet]))
    return f"Sample images: {file}"


def _record(path: Path) -> list[str]:
    try:
        sites = list(describe_sites(json.loads(path.read_bytes())["contributions"]))
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        raise UserError(f"{path} is not as `combine` wrote it. Run `combine` again.") from None
    return [f"{path} is the server's record of a model's sites. It is not for sharing.", *sites]


def _stored(stored: Result, sheet: Path | None) -> Iterator[str]:
    path, info = stored.path, stored.info
    if info.get("kind") in CONTRIBUTIONS:
        site = Contribution.load(path)
        yield f"{path} is one site's {site.header.kind}, for `oneshot-fl combine`."
        yield from contents(site)
    elif info.get("kind") in COMBINED:
        yield f"{path} is a model for `oneshot-fl predict`: the {info['method']}."
        yield from describe_model(unsealed(stored))
    elif "encoding" in info or info.get("format") == "text":
        yield f"{path} is a prepared dataset of {'vectors' if 'encoding' in info else 'texts'}."
        yield from _provenance(info)
        yield from _vectors(summarize(stored), sheet)
        return
    elif "train_images" in stored.names:
        summary = summarize(stored)
        yield f"{path} is a prepared dataset, at {summary['image_size']} px."
        yield from _provenance(info)
        yield from _dataset(summary, "")
        yield _saved(sample_sheet(stored), sheet)
        return
    else:
        yield from _result(stored)
    if (classes := info.get("classes")) and info.get("kind") not in CONTRIBUTIONS:
        yield f"Classes: {some_of([*map(printable, classes)], _MOST_ROWS)}."


def _result(stored: Result) -> Iterator[str]:
    info, parents = stored.info, stored.path.absolute().parents
    is_in_store = len(parents) > 3 and parents[3].name == "store"
    kind = "a job's result" if "provenance" in info else "a trained model's weights"
    yield f"{stored.path} is {kind}" + (f", among the {parents[2].name}." if is_in_store else ".")
    if "accuracy" in info:
        yield f"Test accuracy: {info['accuracy']:.2f}%."
        method = METHODS.get(info["provenance"]["settings"].get("method"))
        flag, reason = flag_of(stored, (), own_loss=not method or bool(method.loss))
        yield from [f"Warning: This run is flagged as {flag}: {reason}."] * bool(flag)
    yield from _provenance(info)
    if "class_counts" in stored.names and "owners" in stored.names:
        each = stored["class_counts"]
        columns = {"images": each.sum(1), "classes": (each > 0).sum(1)}
        yield from _table("client", [str(client) for client in range(len(each))], columns)
    arrays = stored.under("")
    yield f"Arrays: {some_of([f'{n} {list(a.shape)}' for n, a in arrays.items()], 8) or 'none'}."
    if broken := [name for name, values in arrays.items() if not np.isfinite(values).all()]:
        yield f"Warning: {some_of(broken)} hold NaN or infinite numbers."
    for key in ("notes", "data_notes"):
        yield from (f"Note: {note}" for note in info.get(key) or ())
    yield from (f"Warning: {warning}" for warning in info.get("warnings") or ())


def _provenance(info: Mapping[str, Any]) -> Iterator[str]:
    made = info.get("provenance", {})
    settings = made.get("settings") or info.get("settings") or {}
    chosen = [
        f"{key}={value}"
        for key, value in sorted(settings.items())
        if key in ("dataset", "method") or (DEFAULTS.get(key) != value and key != "dataset_digest")
    ]
    if chosen:
        yield f"Settings, less the defaults: {', '.join(chosen)}."
    if made:
        versions = ", ".join(f"{name} {version}" for name, version in made["versions"].items())
        yield f"Made in {made['job_seconds']:,.1f} s on {made['device']}, with {versions}."
