"""The rows of a table, or the vectors of an .npz file, as a site's samples."""

import math
import re
import zlib
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from oneshot_fl.config.reading import ReadOptions
from oneshot_fl.data.encoding import Categorical, Columns, Encoding, Numeric, fitted
from oneshot_fl.data.messages import note, some_of
from oneshot_fl.data.names import matched_names, merged_names, name_key, spelt_out
from oneshot_fl.data.readers import npz, table
from oneshot_fl.data.readers.vectors import unseen_notes
from oneshot_fl.data.samples import check_width
from oneshot_fl.data.sheet import Sheet
from oneshot_fl.data.units import FEWEST_GROUPS, copied_rows, first_equal
from oneshot_fl.errors import UserError
from oneshot_fl.sites.classifier import Classifier
from oneshot_fl.sites.columns import TableRecipe, agreed_columns, source_of, vector_widths
from oneshot_fl.sites.options import Options
from oneshot_fl.sites.receipts import Members, place_of, sample_digests
from oneshot_fl.sites.samples import Kinds, Settings, names, read_options
from oneshot_fl.sites.selection import unsafe
from oneshot_fl.sites.setup import Extractor
from oneshot_fl.sites.sheets import SheetSet, about_rows, check_each_alone, special_columns

_OF_A_PERSON = re.compile(
    r"(?i:(.*[\W_])?(uu)?id|(patient|subject|person|user|customer|first|last|full|sur)?[\W_]?"
    r"(name|id)?|e.?mail)|.*[a-z]I[dD]"
)


class _Cells:
    """A table's columns, parsed when they are first asked for."""

    def __init__(self, sheet: Sheet, kinds: Kinds, widths: Mapping[str, int]) -> None:
        self.sheet, self.widths, self.parsed = sheet, widths, dict[tuple[str, bool], np.ndarray]()
        numbers = (sheet.find(name) for name, is_number in kinds.items() if is_number)
        self.mark = sheet.decimal_mark(filter(None, numbers))

    def __call__(self, name: str, is_number: bool) -> np.ndarray | None:
        sheet, source = self.sheet, source_of(name)
        if (name, is_number) not in self.parsed:
            if found := sheet.find(name):
                values = sheet.numbers(found, self.mark) if is_number else sheet.categories(found)
                self.parsed[name, is_number] = values
            elif source in self.widths and (found := sheet.find(source)):
                for place, values in enumerate(sheet.vectors(found, self.widths[source]).T):
                    self.parsed[f"{source}[{place}]", True] = values
        return self.parsed.get((name, is_number))


def _kinds(encoding: Encoding) -> dict[str, bool]:
    return {column.name: isinstance(column, Numeric) for column in encoding.columns}


@dataclass(frozen=True, kw_only=True)
class RowSet(SheetSet):
    noun, options, batch_size = "row", frozenset({"ranges"}), 16384
    path: Path
    indices: np.ndarray
    """Where they stand in the file."""
    read: Callable[[str, bool], np.ndarray | None]
    """The file's column of this name, as numbers or else as categories. None if it has none."""
    kinds: Kinds
    exact_labels: bool = False
    recipe: TableRecipe | None = None
    """To contribute. An exact file's columns are yet to be fitted."""

    @classmethod
    def _of_sheet(cls, sheet: Sheet, kinds: Kinds, widths: Mapping[str, int]) -> Self:
        cells, exact = _Cells(sheet, kinds, widths), bool(sheet.reading.exact_labels)
        about = about_rows(sheet, set(map(sheet.find, kinds)))
        about |= {"path": sheet.path, "indices": np.arange(len(sheet.lines))}
        return cls(**about, read=cells, kinds=kinds, exact_labels=exact)

    @classmethod
    def _of_vectors(cls, path: Path, columns: Columns, labels: np.ndarray) -> Self:
        indices, blank = np.arange(len(labels)), names([""] * len(labels))
        about: dict[str, Any] = {"labels": labels, "groups": blank, "clients": blank}
        about |= {"places": names(f"{path}:{n}" for n in indices), "roles": blank + "train"}
        about |= {"path": path, "indices": indices, "kinds": dict.fromkeys(columns, True)}
        return cls(**about, read=lambda name, _: columns.get(name))

    @classmethod
    def _for_model(cls, path: Path, reading: ReadOptions, model: Classifier) -> Self:
        assert model.vectors
        trained, kinds = model.vectors, _kinds(model.form)
        is_table, width = trained["format"] == "table", trained["file_columns"]
        if not path.is_file() or (path.suffix.lower() == ".npz") == is_table:
            kind = "a CSV file with the same columns" if is_table else "an .npz file of vectors"
            raise UserError(
                f"The model was not trained on images or on files like {path}. Give {kind}."
            )
        if is_table:
            sheet = Sheet(path, reading, first := next(iter(kinds)), source_of(first))
            if not sheet.has_header and len(sheet.columns) != width:
                raise UserError(
                    f"{path} has no header, so it needs all {width} columns of the training "
                    "table. The labels may be empty."
                )
            own = cls._of_sheet(sheet, kinds, trained.get("vector_widths", {}))
        else:
            vectors, true = npz.vectors_to_label(path, width)
            columns = {str(place): values for place, values in enumerate(vectors.T)}
            own = cls._of_vectors(path, columns, names(true or [""] * len(vectors)))
        for remark in unseen_notes(model.form.unseen(own._matched(model.form), own.indices)):
            note(remark)
        return own

    @classmethod
    def to_contribute(
        cls, path: Path, reading: Settings, options: Options, opened: ExitStack
    ) -> Self:
        given, is_private = read_options(reading), bool(options.privacy)
        if idle := sorted(reading.keys() & {"scale", "levels", "label_files", "pixel_range"}):
            raise UserError(f"A site's table has no use for `{idle[0]}`. Leave it out.")
        if options.ranges is not None and not is_private:
            raise UserError("`--ranges` is for `--epsilon`. An exact file needs none.")
        listed, exact = given.categorical or (), options.exact_labels
        columns = agreed_columns(options.ranges, listed, exact) if is_private else []
        kinds, unused = _kinds(Encoding(columns)), list[str]()
        if is_table := path.suffix.lower() != ".npz":
            sheet = Sheet(path, given, table.label_column(given))
            kinds = kinds or _own_kinds(sheet)
            own, width = cls._of_sheet(sheet, kinds, vector_widths(kinds)), len(sheet.columns)
            unused = _unused(sheet, kinds, is_private)
            if is_private:
                _check_cells_alone(sheet, kinds)
                unused, width = [], 0  # one row of a JSON file can bring a column in
        else:
            found = npz.read_vectors(path, given.model_copy(update={"exact_labels": True}))
            labels, width = names(found.classes)[found.labels[found.train]], found.file_columns
            own = cls._of_vectors(path, found.columns, labels)
        recipe = TableRecipe.model_construct(
            columns=columns,
            unused=unused,
            format="table" if is_table else "npz",
            file_columns=width,
            unit_length=is_private,
        )
        return replace(own, kinds=kinds or own.kinds, recipe=recipe)._for_training(path, options)

    def place(self, reading: Settings) -> str | None:
        return place_of(self.path, reading) if set(self.roles) == {"train"} else None

    def _columns(self, kinds: Kinds) -> dict[str, np.ndarray]:
        found = {name: self.read(name, is_number) for name, is_number in kinds.items()}
        if lacking := dict.fromkeys(source_of(n) for n, values in found.items() if values is None):
            raise UserError(
                f"{self.path} lacks columns that the model reads: {some_of([*lacking])}."
            )
        return {name: values[self.indices] for name, values in found.items() if values is not None}

    def _matched(self, encoding: Encoding) -> dict[str, np.ndarray]:
        """With each category as the encoding spells it."""
        columns = self._columns(_kinds(encoding))
        for column in (one for one in encoding.columns if isinstance(one, Categorical)):
            spelt = matched_names(columns[column.name], column.categories, self.exact_labels)
            columns[column.name] = names(map(spelt.__getitem__, columns[column.name]))
        return columns

    def inputs(self, form: Encoding) -> np.ndarray:
        return form(self._matched(form), np.arange(len(self)))

    def identities(self, columns: Kinds) -> np.ndarray:
        """Numbers count in single precision, since programs save different numbers of digits."""
        cells, codes = {}, [np.zeros(len(self), np.uint32)]
        with suppress(UserError):  # they are another table's
            cells = self._columns(columns)
        for values in (cells[name] for name in sorted(cells, key=str.casefold)):
            if values.dtype == object:
                code = {name: zlib.crc32(name_key(name).encode()) for name in set(values)}
                codes.append(np.array([code[name] for name in values], np.uint32))
            else:
                single = np.nan_to_num(values, nan=-1e38).clip(-1e38, 1e38).astype(np.float32)
                codes.append(single.view(np.uint32))
        return np.stack(codes, axis=1)

    def members(self) -> Members:
        """Equal rows among its own, or else its columns taken as independent, give the chance."""
        kinds = {
            name: self.kinds[name]
            for name, values in self._columns(self.kinds).items()
            if len(set(values[pd.notna(values)]) - {""}) > 1  # a model may do without the others
        } or self.kinds
        codes, count = self.identities(kinds), len(self)
        repeats = (np.unique(column, return_counts=True)[1] for column in codes.T)
        pair = math.prod(own @ (own - 1.0) / max(count * (count - 1), 1) for own in repeats)
        digests = sample_digests(codes)
        cases = np.unique(copied_rows(codes.T, self.labels))  # without the true copies
        firsts = first_equal(digests[case] for case in cases)
        twins = np.mean(np.bincount(firsts)[firsts] > 1)
        return Members(frozenset(digests), max(float(twins), -math.expm1(-count * pair)), kinds)

    def extractor(self, options: Options) -> tuple[Self, Extractor]:
        assert self.recipe
        own, columns = self, self.recipe.columns
        if options.privacy:
            _note_outside(self._matched(self.recipe.encoding), self.recipe)
        else:
            people = self.groups if len(set(self.groups)) >= FEWEST_GROUPS else self.indices
            cells = _without_rare(self._columns(self.kinds), people, options)
            own = replace(self, indices=np.arange(len(self)), read=lambda name, _: cells[name][1])
            columns = [column for column, _ in cells.values()]
        recipe = self.recipe.model_copy(update={"columns": columns})
        check_width(self.path, recipe.encoding.width)
        return own, Extractor(recipe, recipe.encoding, recipe.features)


def _own_kinds(sheet: Sheet) -> dict[str, bool]:
    """As a study reads the table. Someone with many rows would make a category of their name."""
    path, given = sheet.path, sheet.reading
    found, listed = table.read(path, given), {name.casefold() for name in given.categorical or ()}
    kinds = {name: values.dtype != object for name, values in found.columns.items()}
    if len(found.classes) == 1:  # the reader takes a constant column for a copy of that label
        constant = (name for name in _others(sheet, kinds) if len(set(sheet.texts(name))) == 1)
        kinds |= {name: sheet.is_numeric(name, np.arange(1)) for name in constant}
    kinds = {
        name: is_number
        for name, is_number in kinds.items()
        if is_number or name.casefold() in listed or not _OF_A_PERSON.fullmatch(name)
    }
    if not kinds:
        raise UserError(f"{path} has no column of features. For texts, give `--text COLUMN`.")
    return kinds


def _others(sheet: Sheet, kinds: Kinds) -> list[str]:
    """The columns that are no features, though nobody said so."""
    given = sheet.reading
    others = {sheet.named("`label`", table.label_column(given))}
    others |= {sheet.named("`ignore`", name) for name in given.ignore or ()}
    used = {sheet.find(name) or sheet.find(source_of(name)) for name in kinds}
    if twice := others & used:
        raise UserError(f"{min(twice)!r} is no feature. Remove it from `--ranges`.")
    others |= set(special_columns(sheet).values())
    return [name for name in sheet.columns if name not in others and name not in used]


def _unused(sheet: Sheet, kinds: Kinds, is_private: bool) -> list[str]:
    if unused := _others(sheet, kinds):
        listed = some_of([*map(spelt_out, unused)], 30)
        note(
            f"Not used, as they are not in `--ranges`: {listed}."
            if is_private
            else f"Not used, as they look like ids, names, free text or the label: {listed}. To "
            "use one, list it under `--numeric` or `--categorical`."
        )
    return unused


def _check_cells_alone(sheet: Sheet, kinds: Kinds) -> None:
    check_each_alone(sheet)
    if _Cells(sheet, kinds, {}).mark != (sheet.reading.decimal or "."):
        raise unsafe(sheet.path, "how numbers are read", "Give `--decimal ,`.")
    for name in filter(None, (sheet.find(name) for name in kinds if not kinds[name])):
        sheet.labels(name)  # refuses a list, which would change how the other cells are read


def _without_rare(
    columns: Columns, people: np.ndarray, options: Options
) -> dict[str, tuple[Numeric | Categorical, np.ndarray]]:
    """Each column's own encoding, and its values with those changed that set a few people apart.

    The sums of products with a rare category or gap would be those people's whole rows.
    """

    def is_rare(chosen: np.ndarray) -> bool:
        return 0 < len(set(people[chosen])) < options.min_class_size

    own, changed = dict[str, tuple[Numeric | Categorical, np.ndarray]](), Counter[str]()
    for name, values in columns.items():
        if values.dtype == object:
            values = names(map(merged_names(values, options.exact_labels).__getitem__, values))
            counts = pd.Series(people).groupby(values).nunique()
            common = sorted(counts.index[counts >= options.min_class_size])
            changed[name] += (rare := ~pd.Series(values).isin(common).to_numpy()).sum()
            if common and is_rare(rare):  # the common categories' sums would leave just those
                values[rare] = counts.idxmax()
            own[name] = Categorical(name, common), values
            continue
        values, known = values.astype(np.float64), ~np.isnan(values)
        if is_rare(known) or not known.any():
            own[name], changed[name] = (
                (Categorical(name, [""]), names([""] * len(known))),
                known.sum(),
            )
            continue
        usual = pd.Series(values).mode()[0]
        if is_rare(odd := known & (values != usual)) and 2 * odd.sum() < known.sum():
            values[odd], changed[name] = usual, odd.sum()
        if is_rare(~known):
            values[~known] = usual if np.ptp(values[known]) == 0 else values[known].mean()
            changed[name] += (~known).sum()
        own[name] = fitted(name, values, scale=True) or Numeric(name, usual, 1.0, False), values
    if listed := [f"{spelt_out(name)} ({count:,})" for name, count in changed.items() if count]:
        note(
            f"Cells that would set under {options.min_class_size} people apart are sent as usual "
            f"or unknown values: {some_of(listed, 30)}. `--min-class-size 1` keeps them, and gives "
            "their rows away."
        )
    return own


def _note_outside(columns: Columns, recipe: TableRecipe) -> None:
    counts = {
        one.name: np.sum(np.abs(columns[one.name] - one.mean) > 1.000001 * (one.deviation or 0))
        if isinstance(one, Numeric)
        else np.sum(~pd.Series(columns[one.name]).isin(one.categories))
        for one in recipe.columns
    }
    if listed := [f"{spelt_out(name)} ({count:,})" for name, count in counts.items() if count]:
        note(f"Outside `--ranges`, and so clipped or taken as unknown: {some_of(listed, 30)}.")
