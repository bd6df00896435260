"""Tables with a paper's published rows under ours."""

from collections.abc import Sequence
from itertools import product

import pandas as pd

from oneshot_fl.report.appearance import axis_label, cell_label, key_label
from oneshot_fl.report.csvfile import SEED_COUNTS
from oneshot_fl.report.study import summarize
from oneshot_fl.report.table import Block, cell_text
from oneshot_fl.report.view import ordered_keys

Built = tuple[list[Block], pd.DataFrame]
_MOST_COLUMNS = 9


def beside_published(
    runs: pd.DataFrame,
    published: pd.DataFrame,
    rows: Sequence[str],
    columns: Sequence[str],
    value: str = "accuracy",
    title: str = "",
) -> Built:
    """A cell for all that either has. `published` has the runs' columns, and its `accuracy`."""
    axes, digits = [*rows, *columns], 2 if value == "accuracy" else 1
    both = pd.concat([published[axes], runs[axes]])
    down, across = (ordered_keys(both, own) for own in (rows, columns))
    grid = pd.DataFrame([row + key for row, key in product(down, across)], None, axes, object)
    theirs = published.groupby(axes)["accuracy"].mean().rename("published").reset_index()
    for part in (summarize(runs, axes, value), theirs):
        grid = grid.merge(part.astype(dict.fromkeys(axes, object)), "left", axes)
    grid[SEED_COUNTS] = grid[SEED_COUNTS].astype(float).fillna(0).astype(int)
    cells, blocks = dict(zip(product(down, across), grid.to_dict("records"), strict=True)), []
    for start in range(0, len(across), _MOST_COLUMNS):
        keys, lines = across[start : start + _MOST_COLUMNS], []
        for row in down:
            own = [cells[row, key] for key in keys]
            name = key_label(rows, row, named=True)
            lines.append([name, "ours", *(cell_text(cell, digits) for cell in own)])
            texts = [f"{cell['published']:.{digits}f}".replace("nan", "n/a") for cell in own]
            lines += [["", "published", *texts]] * (set(texts) != {"n/a"})
        header = [", ".join(map(axis_label, rows)), "source"]
        header += [cell_label(dict(zip(columns, key, strict=True))) for key in keys]
        blocks.append(Block(header, lines, 2, title * (not start)))
    return blocks, grid
