"""Fetching the official files of a built-in dataset."""

from pathlib import Path

import pooch
import requests
from tqdm import tqdm

from oneshot_fl.data.catalog import BUILT_IN
from oneshot_fl.data.messages import LOG_EVERY_SECONDS
from oneshot_fl.errors import UserError

TIMEOUT_SECONDS = 30.0  # of silence, not for the whole file


def download(name: str, folder: Path) -> None:
    """Fill `folder` with the dataset's files. Those already there and valid are kept."""
    if name not in BUILT_IN or not BUILT_IN[name].mirrors:
        known = ", ".join(other for other, dataset in BUILT_IN.items() if dataset.mirrors)
        raise UserError(f"{name} cannot be downloaded; only {known} can. Set datasets.{name}.path.")
    for file, md5 in BUILT_IN[name].md5_by_file.items():
        try:
            _fetch_from_any_mirror(name, folder / file, md5)
        except OSError as error:
            raise UserError(
                f"{folder / file} cannot be stored ({error}). "
                f"Make {folder} writable, or set datasets.{name}.path to a copy of the dataset."
            ) from error


def _fetch_from_any_mirror(name: str, target: Path, md5: str) -> None:
    failures = []
    for url in (mirror + target.name for mirror in BUILT_IN[name].mirrors):
        try:
            # pooch ignores a bar whose total is 0. It sets the true one itself.
            with tqdm(total=1, unit="B", unit_scale=True, mininterval=LOG_EVERY_SECONDS) as bar:
                downloader = pooch.HTTPDownloader(bar, 1 << 16, timeout=TIMEOUT_SECONDS)
                pooch.retrieve(url, f"md5:{md5}", target.name, target.parent, downloader=downloader)
            return
        except (requests.RequestException, ValueError) as error:  # the latter for a wrong MD5
            failures.append(f"  {url}: {error}")
    advice = (
        "Run the same command again, or get the dataset another way "
        f"and set datasets.{name}.path to it."
    )
    raise UserError("\n".join([f"{name} could not be downloaded:", *failures, advice]))
