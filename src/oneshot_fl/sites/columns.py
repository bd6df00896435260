"""How sites encode a table's columns apart, and how the server brings their sums to one encoding.

Any encoding of a column is an affine function of a site's own, so its sums can be converted.
"""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import yaml
from pydantic import Field, model_validator
from scipy import sparse

from oneshot_fl.config.base import Section
from oneshot_fl.data.cells import number
from oneshot_fl.data.encoding import Categorical, Encoding, Numeric
from oneshot_fl.data.messages import some_of
from oneshot_fl.data.names import matched_names, merge_notes, merged_names, spelt_out
from oneshot_fl.data.parts import composed
from oneshot_fl.data.tables import read_text
from oneshot_fl.errors import UserError
from oneshot_fl.methods.heads.statistics import Statistics, triangle_of

Column = Numeric | Categorical
_PLACE = re.compile(r"(.*)\[(\d+)\]")
_FAR_APART = 3  # deviations between two sites' means, about as for kilograms and pounds


class TableRecipe(Section):
    columns: list[Column] = Field(min_length=1)
    """A site's own encoding or, in a private file, the agreed one."""
    unused: list[str]
    """The columns that looked like ids or like the label. Another site may use them."""
    format: Literal["table", "npz"]
    file_columns: int
    unit_length: bool
    """Whether numbers are clipped to their ranges and rows scaled down, as privacy needs."""

    @model_validator(mode="after")
    def _is_an_encoding(self) -> Self:
        scales = (one.deviation or 0 for one in self.columns if isinstance(one, Numeric))
        if min(scales, default=1) <= 0 or len(_by_name(self.columns)) < len(self.columns):
            raise ValueError("its columns are not as `contribute` writes them")
        return self

    @property
    def encoding(self) -> Encoding:
        return Encoding(self.columns)

    @property
    def scale(self) -> float:
        """Within its range, each column's features have a length of at most 1."""
        return len(self.columns) ** -0.5 if self.unit_length else 1

    def features(self, rows: np.ndarray) -> np.ndarray:
        return self.scale * rows.astype(np.float64).clip(-1, 1) if self.unit_length else rows


def _by_name(columns: Iterable[Column]) -> dict[str, Column]:
    return {column.name.casefold(): column for column in columns}


def source_of(feature: str) -> str:
    """A feature such as `x[3]` may be a place in the vectors of the column `x`."""
    return found[1] if (found := _PLACE.fullmatch(feature)) else feature


def vector_widths(features: Iterable[str]) -> dict[str, int]:
    places = sorted(
        (found[1], int(found[2])) for found in filter(None, map(_PLACE.fullmatch, features))
    )
    return {source: place + 1 for source, place in places}


def agreed_columns(ranges: Any, categorical: Iterable[str], exact: bool) -> list[Column]:
    """From each column's two limits or its categories, in a mapping or a YAML file."""
    example = "as in `age: [0, 100]` or `cask: [clay, oak, steel]`"
    if isinstance(ranges, Path | str):
        path = Path(ranges).expanduser()
        try:
            text = read_text(path, path.read_bytes()).content
            ranges = yaml.load(text, yaml.BaseLoader)  # all text, so that `no` and 007 stay
        except (OSError, yaml.YAMLError, RecursionError) as error:
            raise UserError(f"{path} cannot be read ({error}). Write it {example}.") from None
    if not isinstance(ranges, Mapping) or not ranges:
        raise UserError(
            "A site's own ranges and categories would give its rows away. With `--epsilon`, give "
            f"`--ranges FILE` with a line for each column, as the sites agreed on it, {example}."
        )
    listed, columns = {name.casefold() for name in categorical}, list[Column]()
    for key, given in ranges.items():
        name = composed(str(key)).strip()
        values = list(given) if isinstance(given, list | tuple | np.ndarray) else []
        if not values or not all(map(np.isscalar, values)):
            raise UserError(f"`--ranges` has no list for {name!r}. Write it {example}.")
        cells = [composed(str(value)) for value in values]
        limits = [value for cell in cells if (value := number(cell, ".")) is not None]
        if not len(cells) == len(limits) == 2 or name.casefold() in listed:
            categories = {"", *merged_names(cells, exact).values()}
            columns.append(Categorical(name, sorted(categories)))
        elif 0 < (half := (limits[1] - limits[0]) / 2) < math.inf:
            columns.append(Numeric(name, limits[0] + half, half, True))
        else:
            raise UserError(f"`--ranges` needs two finite limits for {name!r}, the lower first.")
    if len(_by_name(columns)) < len(columns):
        raise UserError("`--ranges` names a column twice. Keep one.")
    return sorted(columns, key=lambda column: column.name.casefold())


def _is_blank(column: Column | None) -> bool:
    """Such a column fits either kind."""
    return column is None or (isinstance(column, Categorical) and not any(column.categories))


def disagreements(sites: Mapping[Path, TableRecipe]) -> Iterator[str]:
    """Exact files must have the same columns, and private ones the same ranges too."""
    private = {path: recipe for path, recipe in sites.items() if recipe.unit_length}
    first: dict[str, tuple[Path, Column]] = {}
    for path, recipe in (private or sites).items():
        for key, column in _by_name(recipe.columns).items():
            if key not in first or _is_blank(first[key][1]):
                first[key] = path, column
    for path, recipe in sites.items():
        own, unused = _by_name(recipe.columns), {name.casefold() for name in recipe.unused}
        for key, (other, column) in first.items():
            name = spelt_out(column.name)
            if key not in own and key not in unused:
                yield f"{path} lacks the column {name} of {other}. Add it, or `--ignore` it there."
            elif path in private and vars(own[key]) | {"name": column.name} != vars(column):
                yield f"{path} and {other} differ in {name}. Give them the same `--ranges`."
            elif not _is_blank(own.get(key)) and type(own[key]) is not type(column):
                yield (
                    f"Only one of {path} and {other} read {name} as numbers. Make them again with "
                    "it under `--categorical` at both, or with its other words under `--missing`."
                )


def _starts(columns: Sequence[Column]) -> dict[str, tuple[Column, int]]:
    """Each column, with the place of its first feature."""
    starts = np.cumsum([0, *(column.width for column in columns)]).tolist()
    return {one.name.casefold(): (one, start) for one, start in zip(columns, starts, strict=False)}


def pooled_columns(
    sites: Mapping[Path, tuple[TableRecipe, Statistics]], exact: bool
) -> tuple[list[Column], list[str]]:
    """The encoding that all the sites' rows would get in one table, and notes on it."""
    held: dict[str, dict[Path, tuple[Column, int]]] = {}
    for path, (recipe, _) in sites.items():
        for key, own in _starts(recipe.columns).items():
            held.setdefault(key, {})[path] = own
    sent = {path: (total.samples, total.squares) for path, (_, total) in sites.items()}
    rows, columns, notes = sum(count for count, _ in sent.values()), list[Column](), list[str]()
    for key in sorted(held):
        name, numbers = min(column.name for column, _ in held[key].values()), {}
        for path, (one, start) in held[key].items():
            if isinstance(one, Numeric) and one.deviation:
                count, squares = sent[path]
                count -= squares[start + 1] if one.has_gaps else 0
                numbers[path] = count, one.mean, one.deviation * math.sqrt(squares[start] / count)
        if numbers and len(held[key]) < len(sites):
            notes.append(f"{spelt_out(name)} is not used: a site took it for an id or the label.")
            continue
        if numbers:
            counts, means, deviations = np.transpose([*numbers.values()])
            mean = means[0] + np.average(means - means[0], weights=counts)
            spread = math.sqrt(np.average(deviations**2 + (means - mean) ** 2, weights=counts))
            if (has_gaps := bool(counts.sum() < rows)) or spread:
                columns.append(Numeric(name, float(mean), spread or 1.0, has_gaps))
            low, high = means.argmin(), means.argmax()
            if np.ptp(means) > _FAR_APART * math.sqrt(deviations[low] * deviations[high]) > 0:
                notes.append(
                    f"Warning: {spelt_out(name)} has a mean of {means[low]:.3g} in "
                    f"{[*numbers][low]}, and {means[high]:.3g} in {[*numbers][high]}. If their "
                    "units differ, convert one and contribute it again."
                )
            continue
        lists = [one.categories for one, _ in held[key].values() if isinstance(one, Categorical)]
        spelt = merged_names((category for own in lists for category in own), exact)
        categories = sorted(set(spelt.values()))
        notes += merge_notes(f"categories of {spelt_out(name)}", spelt)
        if sum(map(bool, categories)) > 1 and all(sum(map(bool, own)) < 2 for own in lists):
            notes.append(f"{spelt_out(name)} is not used: with one value at each, it names sites.")
        elif len(categories) > 1:
            columns.append(Categorical(name, categories))
    if not columns:
        raise UserError(f"No column varies, so there is nothing to learn: {some_of(sorted(held))}.")
    return columns, notes


def converted(
    sent: Statistics, own: Sequence[Column], joint: TableRecipe, exact: bool
) -> Statistics:
    """An exact file's statistics, as if the site had encoded its rows as `joint` does."""
    starts, ones = _starts(own), sent.sums.shape[1]  # a last feature, which is always 1
    change = sparse.lil_array((joint.encoding.width, ones + 1))
    for key, (new, row) in _starts(joint.columns).items():
        old, start = starts.get(key, (None, 0))
        if isinstance(new, Categorical) and isinstance(old, Categorical):
            spelt = matched_names(old.categories, new.categories, exact)
            places = {name: place for place, name in enumerate(new.categories, row)}
            for place, name in enumerate(old.categories, start):
                if spelt[name] in places:
                    change[places[spelt[name]], place] = 1
        elif isinstance(new, Numeric) and isinstance(old, Numeric):
            assert old.deviation and new.deviation
            change[row, start] = old.deviation / new.deviation
            change[row, ones] = offset = (old.mean - new.mean) / new.deviation
            if old.has_gaps:  # a gap stood for the site's mean, and now stands for the joint one
                change[row, start + 1], change[row + 1, start + 1] = -offset, 1
        elif isinstance(new, Numeric):
            change[row + 1, ones] = 1
    matrix, sums = joint.scale * change.tocsr(), np.column_stack([sent.sums, sent.counts])
    products = np.pad(sent.samples * sent.second_moments(), (0, 1))
    products[ones] = products[:, ones] = sums.sum(axis=0)
    return Statistics(sent.counts, sums @ matrix.T, triangle_of(matrix @ products @ matrix.T))
