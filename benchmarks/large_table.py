"""Measures the memory that reading a table of 200,000 rows and 100 columns takes."""

import sys
import tempfile
from pathlib import Path

from measure import Measured, measure

# A child's peak starts at its parent's, so this process holds no table itself.
WRITE = """
import sys, numpy as np, pyarrow as pa, pyarrow.csv
draw, rows = np.random.default_rng(0), int(sys.argv[2])
columns = {f"c{n}": draw.normal(size=rows).round(3) for n in range(100)}
pa.csv.write_csv(pa.table(columns | {"label": draw.integers(0, 2, rows)}), sys.argv[1])
"""


def inspected(rows: int) -> tuple[Measured, float]:
    """`oneshot-fl inspect` of such a table, and the table's size in MB."""
    with tempfile.TemporaryDirectory() as temporary:
        folder, table = Path(temporary), Path(temporary, "table.csv")
        measure(sys.executable, "-c", WRITE, table, str(rows), folder=folder)
        command = "-m", "oneshot_fl.cli", "inspect", table, "--label", "label"
        return measure(sys.executable, *command, folder=folder), table.stat().st_size / 1e6


def main() -> None:
    (small, _), (large, size) = inspected(100), inspected(200_000)
    more = large.megabytes - small.megabytes
    print(
        f"A table of {size:.0f} MB takes {large.cpu_seconds:.0f} s and {large.megabytes:.0f} MB. "
        f"That is {more:.0f} MB more than one of 100 rows, or {more / size:.1f} times its size."
    )


if __name__ == "__main__":
    main()
