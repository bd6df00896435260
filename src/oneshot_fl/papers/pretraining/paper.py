"""The pre-training report, as the catalog lists it."""

from oneshot_fl.papers.pretraining import figures, tables
from oneshot_fl.papers.pretraining.claims import claims
from oneshot_fl.papers.pretraining.design import CITATION, DESIGN
from oneshot_fl.report.targets import Paper

_TABLES = {
    "pretraining_table1": tables.model_size,
    "pretraining_table2": tables.affinity,
    "pretraining_table3": tables.ensemble_convergence,
    "pretraining_table4": tables.client_convergence,
    "pretraining_table5": tables.seeds,
}
_MARKS = {"pretraining_fig1": figures.mark_gaps}
PAPER = Paper("The pre-training report", CITATION, DESIGN, claims, _TABLES, _MARKS)
