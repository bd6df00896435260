"""Measures the memory that reading a table of 200,000 rows and 100 columns takes."""

import sys
import tempfile
from pathlib import Path

from measure import measure

ROWS, COLUMNS = 200_000, 100
# A child's peak starts at its parent's, so this process holds no table itself.
WRITE = f"""
import sys, numpy as np, pyarrow as pa, pyarrow.csv
draw = np.random.default_rng(0)
columns = {{f"c{{n}}": draw.normal(size={ROWS}).round(3) for n in range({COLUMNS})}}
pa.csv.write_csv(pa.table(columns | {{"label": draw.integers(0, 2, {ROWS})}}), sys.argv[1])
"""


def main() -> None:
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        measure(sys.executable, "-c", WRITE, table := folder / "table.csv", folder=folder)
        command = "-m", "oneshot_fl.cli", "inspect", table, "--label", "label"
        run, size = measure(sys.executable, *command, folder=folder), table.stat().st_size / 1e6
    print(
        f"A table of {size:.0f} MB: {run.cpu_seconds:.0f} s, and a peak of {run.megabytes:.0f} MB "
        f"for the whole process, which is {run.megabytes / size:.1f} times its size"
    )


if __name__ == "__main__":
    main()
