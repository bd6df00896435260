"""The targets of the pre-training report."""

from functools import partial

from oneshot_fl.papers.pretraining import figures, tables
from oneshot_fl.papers.pretraining.claims import claims
from oneshot_fl.papers.pretraining.design import CITATION, DESIGN
from oneshot_fl.report.targets import FigureTarget, Paper, TableTarget

PAPER = Paper(
    title="The pre-training report",
    citation=CITATION,
    design=DESIGN,
    claims=claims,
    figures={
        "pretraining_fig1": FigureTarget(
            "Figure 1",
            "What skewed data costs multi-round FedAdam and the one-shot ensemble. "
            "Arrows mark the gap between the lowest and the highest α.",
            figures.heterogeneity,
        ),
        "pretraining_fig2": FigureTarget(
            "Figure 2",
            "Ensembles of ResNet-18 and ResNet-50, from random weights.",
            partial(figures.model_size, weights="random"),
        ),
        "pretraining_fig3": FigureTarget(
            "Figure 3",
            "Ensembles of ResNet-18 and ResNet-50, from pre-trained weights.",
            partial(figures.model_size, weights="imagenet"),
        ),
        "pretraining_fig4": FigureTarget(
            "Figure 4",
            "Regularizing the clients: accuracy, and its change from the base run of each seed.",
            figures.regularization,
        ),
        "pretraining_fig5": FigureTarget(
            "Figure 5",
            "Above, the weighted-average ensemble at each checkpoint. "
            "Below, ensembles of the clients’ locally best and final models.",
            figures.checkpoints,
        ),
        "pretraining_fig6": FigureTarget(
            "Figure 6",
            "Training loss and hold-out accuracy, averaged over the clients.",
            figures.clients,
        ),
    },
    tables={
        "pretraining_table1": TableTarget(
            "Table I",
            "Test accuracy (%) of the nn ensemble by model, from random weights.",
            tables.model_size,
            "The report quotes its ResNet-8 numbers from FENS (Allouah et al., 2024).",
        ),
        "pretraining_table2": TableTarget(
            "Table II",
            "Test accuracy (%) of the nn ensemble by strength of the affinity term.",
            tables.affinity,
        ),
        "pretraining_table3": TableTarget(
            "Table III",
            "Epochs until the weighted-average ensemble has 95% of its best test accuracy.",
            tables.ensemble_convergence,
            "Epochs are found per seed, and only at checkpoints.",
        ),
        "pretraining_table4": TableTarget(
            "Table IV",
            "Epochs until the clients’ mean hold-out accuracy has 95% of its best.",
            tables.client_convergence,
            "Epochs are found per seed.",
        ),
        "pretraining_table5": TableTarget(
            "Table V",
            "Test accuracy (%) of the nn ensemble by regularizer and seed.",
            tables.seeds,
            "Skew is the mean share of a class that its largest holder has.",
        ),
    },
)
