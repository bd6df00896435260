"""The targets of FuseFL, and those that we add to it."""

from oneshot_fl.papers.fusefl import figures, tables
from oneshot_fl.papers.fusefl.claims import claims
from oneshot_fl.papers.fusefl.design import CITATION, DESIGN
from oneshot_fl.report.targets import FigureTarget, Paper, TableTarget

PAPER = Paper(
    title="FuseFL",
    citation=CITATION,
    design=DESIGN,
    claims=claims,
    figures={
        "fusefl_fig2": FigureTarget(
            "FuseFL Figure 2",
            "What the features hold at each depth, for client 0 alone and for the fused model. "
            "With K = 1, as many channels stand side by side but nothing is fused. "
            "Unit 0 is the stem and 8 the last block. All three are estimates by trained probes.",
            figures.probes,
        ),
        "fusefl_fig_spurious": FigureTarget(
            "Spurious features",
            "Some clients train on images that are stamped with a shape for each class.",
            figures.spurious,
        ),
        "fusefl_fig_bytes": FigureTarget(
            "Accuracy against bytes",
            "Every method that sends anything, on FuseFL’s set-up.",
            figures.bytes_sent,
        ),
    },
    tables={
        "fusefl_table2": TableTarget(
            "FuseFL Table 2",
            "Test accuracy (%) by method, dataset and skew.",
            tables.datasets,
            "Co-Boosting is not in the paper. Its published rows for one-shot averaging and the "
            "four other students equal those of DENSE’s own Table 1 (Zhang et al., 2022), so they "
            "probably come from other clients than its ensemble and FuseFL rows.",
        ),
        "fusefl_table3": TableTarget(
            "FuseFL Table 3",
            "Test accuracy (%) by adapter, with clients of one depth or of mixed depths.",
            tables.depths,
        ),
        "fusefl_table_ablation": TableTarget(
            "Fusion or calibration",
            "Test accuracy (%) of FuseFL by its number of stages K. With one, nothing is fused.",
            tables.ablation,
            "A gain is over K = 1, paired by seed.",
            in_paper=False,
        ),
        "fusefl_table_costs": TableTarget(
            "Costs",
            "What each method sends, keeps and computes, summed over the clients.",
            tables.costs,
            "MACs are counted multiply-adds. Training leaves out the server’s work.",
            in_paper=False,
        ),
    },
)
