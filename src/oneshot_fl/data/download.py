"""Fetching the official files of a built-in dataset."""

import http.client
import urllib.error
import urllib.request
from collections.abc import Iterator
from pathlib import Path

from oneshot_fl.data.catalog import BUILT_IN
from oneshot_fl.data.damage import HEAD_BYTES, impostor
from oneshot_fl.data.messages import note, progress
from oneshot_fl.errors import UserError
from oneshot_fl.storage.files import atomic_path, file_digest

TIMEOUT_SECONDS = 30.0  # of silence, not for the whole file
_CHUNK_BYTES = 1 << 16
_NETWORK_ERRORS = (OSError, http.client.HTTPException)


class _MirrorError(Exception):
    """Why one address did not give the file."""


def download(name: str, folder: Path) -> None:
    """Fill `folder` with the dataset's files. Those already there and valid are kept."""
    if name not in BUILT_IN or not BUILT_IN[name].mirrors:
        known = ", ".join(other for other, dataset in BUILT_IN.items() if dataset.mirrors)
        raise UserError(f"{name} cannot be downloaded; only {known} can. Set datasets.{name}.path.")
    for file, md5 in BUILT_IN[name].md5_by_file.items():
        target = folder / file
        try:
            if target.exists():
                if not (fault := _fault(target, md5)):
                    continue
                note(f"{target} is {fault}. Fetching it again.")
            _fetch_from_any_mirror(name, target, md5)
        except OSError as error:
            raise UserError(
                f"{target} cannot be stored ({error.strerror}). "
                f"Make {folder} writable, or set datasets.{name}.path to a copy of the dataset."
            ) from error


def _fetch_from_any_mirror(name: str, target: Path, md5: str) -> None:
    failures = []
    for mirror in BUILT_IN[name].mirrors:
        url = mirror + target.name
        note(f"Fetching {url}")
        try:
            _fetch(url, target, md5)
            return
        except _MirrorError as error:
            failures.append(f"  {url}: {error}")
    advice = (
        "Run the same command again, or get the dataset another way "
        f"and set datasets.{name}.path to it."
    )
    raise UserError("\n".join([f"{name} could not be downloaded:", *failures, advice]))


def _fetch(url: str, target: Path, md5: str) -> None:
    with atomic_path(target) as temporary:
        with temporary.open("wb") as stream:
            stream.writelines(_chunks(url, target.name))
        if fault := _fault(temporary, md5):
            raise _MirrorError(f"the answer is {fault}")


def _chunks(url: str, description: str) -> Iterator[bytes]:
    """A generator, so that an error of the disk is never taken for one of the network."""
    request = urllib.request.Request(url, headers={"User-Agent": "oneshot-fl"})
    try:
        response = urllib.request.urlopen(request, timeout=TIMEOUT_SECONDS)
    except urllib.error.HTTPError as error:
        error.close()
        raise _MirrorError(f"the server answered {error.code} {error.reason}") from error
    except _NETWORK_ERRORS as error:
        reason = getattr(error, "reason", error)
        raise _MirrorError(f"the host cannot be reached ({reason})") from error

    expected, received = response.length, 0
    with response, progress(description, expected) as advance:
        try:
            while chunk := response.read1(_CHUNK_BYTES):
                received += len(chunk)
                advance(len(chunk))
                yield chunk
        except _NETWORK_ERRORS as error:
            raise _MirrorError(f"cut off after {received:,} bytes ({error})") from error
    if expected is not None and received < expected:
        raise _MirrorError(f"cut off after {received:,} of {expected:,} bytes")


def _fault(path: Path, md5: str) -> str | None:
    if (found := file_digest(path, "md5")) == md5:
        return None
    with path.open("rb") as stream:
        return impostor(stream.read(HEAD_BYTES)) or f"cut off or altered (MD5 {found}, not {md5})"
