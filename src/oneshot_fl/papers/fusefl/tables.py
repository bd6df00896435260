"""FuseFL's two tables, with ours beside the published numbers."""

from functools import partial

from oneshot_fl.papers.fusefl.design import DESIGN, published
from oneshot_fl.report.appearance import value_label
from oneshot_fl.report.published import Built, beside_published
from oneshot_fl.report.study import Studies


def _table(study: str, item: str, rows: list[str], studies: Studies) -> Built:
    """The datasets that have a run. The others are named above them."""
    runs, theirs = DESIGN.runs(studies[study]), published(item)
    is_run = theirs["dataset"].isin(runs["dataset"]) | runs.empty
    absent = [value_label("dataset", name) for name in theirs["dataset"][~is_run].unique()]
    title = f"Not run: {', '.join(absent)}." * bool(absent)
    return beside_published(runs, theirs[is_run], rows, ["dataset", "alpha"], title=title)


TABLES = {
    "fusefl_table2": partial(_table, "fusefl_datasets", "table 2", ["method", "fusefl.stages"]),
    "fusefl_table3": partial(
        _table, "fusefl_depths", "table 3", ["method", "model", "fusefl.adapter"]
    ),
}
