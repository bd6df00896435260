"""Fetching the official files of a built-in dataset."""

from http import HTTPStatus
from pathlib import Path

import pooch
import requests

from oneshot_fl.data.catalog import OFFICIAL_FILES
from oneshot_fl.data.messages import Progress
from oneshot_fl.errors import UserError
from oneshot_fl.store.files import file_digest

TIMEOUT_SECONDS = 30.0  # of silence, not for the whole file
CHUNK_BYTES = 1 << 16


def download(name: str, folder: Path) -> None:
    """Fill `folder` with the dataset's files. Those already there and valid are kept."""
    if name not in OFFICIAL_FILES:
        known = ", ".join(OFFICIAL_FILES)
        raise UserError(f"{name} cannot be downloaded; only {known} can. Set datasets.{name}.path.")
    for file, md5 in OFFICIAL_FILES[name].md5_by_file.items():
        try:
            _fetch_from_any_mirror(name, folder / file, md5)
        except OSError as error:
            raise UserError(
                f"{folder / file} cannot be stored ({error}). "
                f"Make {folder} writable, or set datasets.{name}.path to a copy of the dataset."
            ) from error


def _fetch_from_any_mirror(name: str, target: Path, md5: str) -> None:
    partial, failures = target.with_name(f".{target.name}.partial"), []

    def fetch(url: str, output: str, _: object) -> None:
        resumed = _fill(partial, url)
        if resumed and file_digest(partial, "md5") != md5:  # the earlier part may be at fault
            partial.unlink()
            _fill(partial, url)
        partial.replace(output)

    for url in (mirror + target.name for mirror in OFFICIAL_FILES[name].mirrors):
        try:
            pooch.retrieve(url, f"md5:{md5}", target.name, target.parent, downloader=fetch)
            return
        except (requests.RequestException, ValueError) as error:  # the latter for a wrong MD5
            failures.append(f"  {url}: {error}")
    advice = (
        "Run the same command again, which keeps what has arrived, or get the dataset "
        f"another way and set datasets.{name}.path to it."
    )
    raise UserError("\n".join([f"{name} could not be downloaded:", *failures, advice]))


def _fill(partial: Path, url: str) -> bool:
    """Go on for as long as each cut connection gets further. Return whether pieces were joined."""
    while True:
        start = _size(partial)
        try:
            return _append(partial, url, start)
        except requests.RequestException:
            if _size(partial) <= start:
                raise


def _append(partial: Path, url: str, start: int) -> bool:
    """Fetch the rest of a file. pooch's own downloader and its retries start over each time."""
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={start}-"} if start else {})
    with requests.get(url, headers=headers, stream=True, timeout=TIMEOUT_SECONDS) as answer:
        if start and answer.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            return True  # nothing is left
        answer.raise_for_status()
        kept = start if answer.status_code == HTTPStatus.PARTIAL_CONTENT else 0
        size = int(answer.headers.get("Content-Length", 0))
        with (
            partial.open("ab" if kept else "wb") as file,
            Progress(f"Downloading {url}", size or None) as progress,
        ):
            for chunk in answer.iter_content(CHUNK_BYTES):
                progress.advance(file.write(chunk))
    return bool(kept)


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0
