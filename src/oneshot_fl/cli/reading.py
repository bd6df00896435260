"""The flags that say how to read a dataset. Each takes what its key under `datasets` takes."""

import re
from typing import Annotated, Any

from typer import Option

from oneshot_fl.errors import UserError

_PANEL = "How to read the data"
_BRACKETS = {"levels": "[]", "label_files": "[]", "pixel_range": "[]"}
_BRACKETS |= {"columns": "{}", "splits": "{}", "format": "", "encoding": ""}
_BRACKETS |= dict.fromkeys(["ignore", "numeric", "categorical", "missing"], "[]")
_BRACKETS |= {"label": "", "text": "", "decimal": "", "scale": "", "exact_labels": ""}


def _option(text: str) -> Any:
    return Option(help=text, rich_help_panel=_PANEL)


Format = Annotated[str | None, _option("Such as folders, where the files have two readings.")]
Levels = Annotated[str | None, _option("What each level of folders names, as in client,class.")]
LabelFiles = Annotated[str | None, _option("Those in the folder, as in train.txt,test.txt.")]
Columns = Annotated[str | None, _option("A label file's, as in path=image_id,label=diagnosis.")]
Splits = Annotated[str | None, _option("The names of each part, as in train=a,test=b.")]
Encoding = Annotated[str | None, _option("That of the label files, such as cp1251.")]
PixelRange = Annotated[str | None, _option("The values of black and white, as in 0,4095.")]
Label = Annotated[str | None, _option("The column of classes, which makes it a table of features.")]
Text = Annotated[str | None, _option("The column of texts, which makes it a table of texts.")]
Ignore = Annotated[str | None, _option("A table's columns that are no features.")]
Numeric = Annotated[str | None, _option("A table's columns to read as numbers.")]
Categorical = Annotated[str | None, _option("A table's columns to read as categories.")]
Missing = Annotated[str | None, _option("Further cells that mean a missing value, as in -999.")]
Decimal = Annotated[str | None, _option("The mark before a table's decimals.")]
Scale = Annotated[str | None, _option("none leaves a table's or a vector's numbers as they are.")]
ExactLabels = Annotated[
    bool | None,
    Option(
        "--exact-labels",
        help="Keep apart names that differ only in case, spaces or a final dot.",
        rich_help_panel=_PANEL,
    ),
]


def parsed(options: dict[str, Any]) -> dict[str, Any]:
    """`options` with the text of these flags as values, and without those that were not given."""
    return {
        key: _value(key, text) if _BRACKETS.get(key) else text
        for key, text in options.items()
        if key not in _BRACKETS or text is not None
    }


def _value(key: str, text: str) -> Any:
    import yaml

    opening, closing = _BRACKETS[key][0], _BRACKETS[key][1]
    if opening == "[":
        return [word.strip().strip("'\"") for word in text.strip().strip("[]").split(",")]
    if not text.lstrip().startswith(opening):
        text = opening + re.sub(r"(^|,)\s*(\w+)=", r"\1\2: ", text) + closing
    try:
        pairs = yaml.load(text, yaml.BaseLoader)  # all text, so that 007 stays 007
    except (yaml.YAMLError, RecursionError):
        raise UserError(
            f"--{key} is {text!r:.200}. Write it as in a config, such as "
            """'{path: "images/{id}.jpg", label: dx}' or '{train: [0, 1], test: 2}'."""
        ) from None
    return {name: None if value == "null" else value for name, value in pairs.items()}
