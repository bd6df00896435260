"""FuseFL, as the catalog lists it."""

from oneshot_fl.papers.fusefl import tables
from oneshot_fl.papers.fusefl.claims import claims
from oneshot_fl.papers.fusefl.design import CITATION, DESIGN
from oneshot_fl.report.targets import Paper

_TABLES = {"fusefl_table2": tables.datasets, "fusefl_table3": tables.depths}
PAPER = Paper("FuseFL", CITATION, DESIGN, claims, _TABLES, {})
