"""What rows and texts share: a table's labels, groups and parts, each from its own row's cells."""

from abc import abstractmethod
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from oneshot_fl.config.reading import Columns, ReadOptions
from oneshot_fl.data.columns import patient_column
from oneshot_fl.data.messages import note
from oneshot_fl.data.names import matched_names, merge_notes, merged_names, no_label
from oneshot_fl.data.parts import assign_roles, tested_part
from oneshot_fl.data.readers.table import label_column
from oneshot_fl.data.sheet import Sheet
from oneshot_fl.data.units import FEWEST_GROUPS
from oneshot_fl.errors import UserError
from oneshot_fl.sites.classifier import Classifier
from oneshot_fl.sites.options import Options
from oneshot_fl.sites.samples import SampleSet, Settings, names, read_options
from oneshot_fl.sites.selection import as_agreed, unsafe


@dataclass(frozen=True, kw_only=True)
class SheetSet(SampleSet):
    roles: np.ndarray
    """Each one's part: `train`, `val`, `test` or `unused`. It is empty if it is unknown."""

    @classmethod
    @abstractmethod
    def _for_model(cls, path: Path, reading: ReadOptions, model: Classifier) -> Self:
        """Every row, with its label as it was typed."""

    @classmethod
    def to_score(cls, path: Path, reading: Settings, model: Classifier, opened: ExitStack) -> Self:
        (own,) = cls.to_label([path], reading, model)
        if tested := tested_part(set(own.roles))[0]:
            note(f"{path}: Only its test {cls.noun}s are used.")
            own = own.part(own.roles == tested)
        if not any(own.labels):
            raise UserError(f"No row of {path} has a label. Give `--label`, or use `predict`.")
        return own._labelled(path)

    @classmethod
    def to_label(cls, paths: list[Path], reading: Settings, model: Classifier) -> list[Self]:
        options, parts = read_options({**model.reading, **reading}), []
        for path in paths:
            own, exact = cls._for_model(path, options, model), bool(options.exact_labels)
            none = no_label([*own.labels, *model.classes], exact) - set(model.classes)
            spelt = matched_names(own.labels, model.classes, exact) | dict.fromkeys(none, "")
            parts.append(replace(own, labels=names(map(spelt.__getitem__, own.labels))))
        return parts

    def _for_training(self, path: Path, options: Options) -> Self:
        if len(unknown := self.places[self.roles == ""]):
            raise UserError(
                f"The split of {unknown[0]} is not train, val or test. Correct it, or say which "
                "is which, as in `--splits train=0,test=1`."
            )
        if len(own := self.part(self.roles == "train")) < len(self):
            note(f"Only the {len(own):,} training {self.noun}s of {path} are used.")
        labels, exact = list(own.labels), options.exact_labels
        if not options.classes:  # which joins spellings and settles -1, one label at a time
            spelt = merged_names(labels, exact)
            for remark in merge_notes("classes", spelt):
                note(remark)
            spelt |= dict.fromkeys(no_label(labels, exact), "")
            labels = [spelt[label] for label in labels]
        labels = as_agreed(labels, options.classes, exact)
        return replace(own, labels=names(labels))._labelled(path)

    def _labelled(self, path: Path) -> Self:
        if len(own := self.part(self.labels != "")) < len(self):
            note(f"{path}: {len(self) - len(own):,} rows have no label, and are left out.")
        return own


def special_columns(sheet: Sheet) -> dict[str, str]:
    """Those for the `client`, the `split` and the `group`, where it has them."""
    columns, found = sheet.reading.columns or Columns(), {}
    for key in ("client", "split", "group"):
        if given := getattr(columns, key):
            found[key] = sheet.named(f"`columns.{key}`", given)
        elif key not in columns.model_fields_set and (name := sheet.find(key)):
            found[key] = name
    if "group" not in {*found, *columns.model_fields_set}:
        patients = patient_column(sheet.columns, lambda n: [*sheet.categories(n)], FEWEST_GROUPS)
        found |= {"group": patients} if patients else {}
    return found


def about_rows(sheet: Sheet, taken: set[str | None]) -> dict[str, Any]:
    """The fields of a `SheetSet`. A column in `taken` is a feature, whatever it is called."""
    reading, lines = sheet.reading, sheet.lines
    label = sheet.find(label_column(reading))
    special = {
        key: name for key, name in special_columns(sheet).items() if name not in {*taken, label}
    }
    cells = {key: sheet.texts(name) for key, name in special.items()}
    empty, roles = names([""] * len(lines)), names(["train"] * len(lines))
    if "split" in cells or reading.splits:
        parts = cells.get("split", cells.get("client", empty))
        known = assign_roles(parts, reading.splits)
        roles = names(known.get(part, "") for part in parts)
    return {
        "places": names(f"{sheet.path}:{line}" for line in lines),
        "labels": sheet.labels(label) if label else empty,
        "groups": cells.get("group", cells.get("client", empty)),
        "clients": cells.get("client", empty),
        "roles": roles,
    }


def check_each_alone(sheet: Sheet) -> None:
    """Refuse a private file where the way to read the table was worked out from all its rows."""
    if sheet.is_guess:
        raise unsafe(sheet.path, "its encoding", "Give `--encoding cp1252`, or save it as UTF-8.")
    if not sheet.has_header or min(sheet.columns.values()):
        raise unsafe(sheet.path, "which cells are read", "Name every column in a header.")
