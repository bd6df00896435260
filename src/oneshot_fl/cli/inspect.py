"""`oneshot-fl inspect`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from oneshot_fl.cli import reading
from oneshot_fl.cli.errors import explained
from oneshot_fl.cli.federation import Force


def inspect(
    file: Annotated[
        Path, Argument(help="A dataset, a weights file, a site's file, a model or a result.")
    ],
    sheet: Annotated[
        Path | None,
        Option(help="The PNG file for a dataset's sample images. Unset: a temporary one."),
    ] = None,
    force: Force = False,
    format: reading.Format = None,
    levels: reading.Levels = None,
    label_files: reading.LabelFiles = None,
    columns: reading.Columns = None,
    splits: reading.Splits = None,
    encoding: reading.Encoding = None,
    pixel_range: reading.PixelRange = None,
    label: reading.Label = None,
    text: reading.Text = None,
    ignore: reading.Ignore = None,
    numeric: reading.Numeric = None,
    categorical: reading.Categorical = None,
    missing: reading.Missing = None,
    decimal: reading.Decimal = None,
    scale: reading.Scale = None,
    exact_labels: reading.ExactLabels = None,
) -> None:
    """Say how a file or folder is understood, before anything is trained on it."""
    options = {
        key: value for key, value in locals().items() if key not in ("file", "sheet", "force")
    }
    from oneshot_fl.sites.inspection import describe

    with explained():
        print("\n".join(describe(file.expanduser(), sheet, reading.parsed(options), force)))
