"""The findings of the pre-training report, in our words, each with the test that scores it."""

import math
from dataclasses import replace
from functools import partial
from statistics import mean

import pandas as pd

from oneshot_fl.papers.pretraining import measures as ours
from oneshot_fl.papers.pretraining.design import AFFINITIES, DESIGN, REGULARIZERS, published_mean
from oneshot_fl.report.claims import ABOVE_ZERO, BELOW_ZERO, MARGIN, Claim


def claims() -> list[Claim]:
    every = [*_heterogeneity(), *_model_size(), *_regularization(), *_training(), *_absolute()]
    return [replace(claim, design=DESIGN) for claim in every]


def _change(item: str, **cell: str) -> float:
    """A published number from pre-trained weights, minus that from random ones."""
    pretrained = published_mean(item, weights="imagenet", **cell)
    return pretrained - published_mean(item, weights="random", **cell)


def _heterogeneity() -> list[Claim]:
    fedadam, one_shot = (-_change("figure 1 (text)", method=name) for name in ("fedadam", "nn"))
    pretrained = [
        published_mean("table 5", variant="base"),
        published_mean("table 2", variant="affinity 0"),
    ]
    return [
        Claim(
            "Pre-training makes FedAdam lose less accuracy to skewed data.",
            "Fig. 1",
            "gap from random weights − gap from pre-trained, points",
            ABOVE_ZERO,
            partial(ours.gap_narrowing, method="fedadam"),
            fedadam,
        ),
        Claim(
            "The one-shot ensemble loses as much to skewed data with pre-training as without.",
            "Fig. 1",
            "gap from random weights − gap from pre-trained, points",
            (-MARGIN, MARGIN),
            partial(ours.gap_narrowing, method="nn"),
            one_shot,
        ),
        Claim(
            "Pre-training closes more of that gap for FedAdam than for the ensemble.",
            "Fig. 1",
            "FedAdam’s narrowing − the ensemble’s, points",
            ABOVE_ZERO,
            lambda s: ours.gap_narrowing(s, "fedadam") - ours.gap_narrowing(s, "nn"),
            fedadam - one_shot,
        ),
        Claim(
            "Pre-training raises the accuracy of a ResNet-18 ensemble.",
            "Tables I, II, V",
            "pre-trained − random, points",
            ABOVE_ZERO,
            ours.pretraining_gain,
            mean(pretrained) - published_mean("table 1", model="resnet18"),
            "α = 0.05, 0.1",
        ),
    ]


def _model_size() -> list[Claim]:
    item = "figures 2 and 3 (text)"
    return [
        Claim(
            "From random weights and on skewed data, ResNet-8 beats ResNet-18.",
            "Table I",
            "ResNet-8 − ResNet-18, points",
            ABOVE_ZERO,
            ours.resnet8_gain,
            published_mean("table 1", model="resnet8")
            - published_mean("table 1", model="resnet18"),
            "α = 0.05, 0.1",
        ),
        Claim(
            "From random weights, ResNet-50 does worse than ResNet-18.",
            "Fig. 2",
            "ResNet-50 − ResNet-18, points",
            BELOW_ZERO,
            partial(ours.resnet50_gain, weights="random"),
            published_mean(item, weights="random"),
        ),
        Claim(
            "Pre-trained, ResNet-50 does better than ResNet-18 on average.",
            "Fig. 3",
            "ResNet-50 − ResNet-18, points",
            ABOVE_ZERO,
            partial(ours.resnet50_gain, weights="imagenet"),
            published_mean(item, weights="imagenet"),
        ),
        Claim(
            "Pre-trained, ResNet-50 still trails under the strongest skew.",
            "Fig. 3",
            "ResNet-50 − ResNet-18, points",
            BELOW_ZERO,
            partial(ours.resnet50_gain, weights="imagenet", alphas=ours.most_skewed),
        ),
        Claim(
            "ResNet-50 gains more from pre-training than ResNet-18 does.",
            "Figs. 2, 3",
            "ResNet-50’s gain − ResNet-18’s, points",
            ABOVE_ZERO,
            lambda s: ours.resnet50_gain(s, "imagenet") - ours.resnet50_gain(s, "random"),
            _change(item),
        ),
    ]


def _regularization() -> list[Claim]:
    def table5(regularizer: str, **cell: str) -> float:
        return published_mean("table 5", variant=REGULARIZERS[regularizer], **cell)

    affinity = [published_mean("table 2", variant=f"affinity {value}") for value in AFFINITIES]
    return [
        Claim(
            "Layer-wise weight decay raises accuracy.",
            "Fig. 4",
            "with − without, points",
            ABOVE_ZERO,
            partial(ours.regularizer_gain, regularizer="layer_weight_decay"),
            published_mean("figure 4 (text)"),
        ),
        *(
            Claim(
                f"{words} lowers accuracy.",
                "Fig. 4, Table V",
                "with − without, points",
                BELOW_ZERO,
                partial(ours.regularizer_gain, regularizer=name),
                table5(name) - table5("base"),
                "α = 0.05",
            )
            for name, words in [
                ("layer_lr_decay", "Layer-wise learning-rate decay"),
                ("freeze", "Freezing the first layers"),
            ]
        ),
        Claim(
            "Under the strongest skew, seed 91 does worse than seeds 90 and 92.",
            "Table V",
            "seed 91 − the lower of the other two, points",
            BELOW_ZERO,
            ours.seed_91_deficit,
            mean(
                table5(name, seed="91") - min(table5(name, seed="90"), table5(name, seed="92"))
                for name in REGULARIZERS
            ),
        ),
        Claim(
            "Pulling clients toward the pre-trained weights (affinity) lowers accuracy.",
            "Table II",
            "mean over λ above 0 − without, points",
            BELOW_ZERO,
            ours.affinity_gain,
            mean(affinity[1:]) - affinity[0],
        ),
        Claim(
            "A stronger pull costs more.",
            "Table II",
            "largest λ − smallest λ above 0, points",
            BELOW_ZERO,
            ours.stronger_affinity_gain,
            affinity[-1] - affinity[1],
        ),
    ]


def _training() -> list[Claim]:
    return [
        Claim(
            "Final models make a better ensemble than each client’s locally best ones.",
            "Section V-E",
            "final − best local, both aggregators, points",
            ABOVE_ZERO,
            ours.final_checkpoint_gain,
        ),
        Claim(
            "Training on past its best checkpoint costs the ensemble little.",
            "Fig. 5",
            "best checkpoint − last, points",
            (-math.inf, MARGIN),
            ours.late_decline,
        ),
        Claim(
            "Pre-trained ensembles approach their best accuracy sooner.",
            "Table III",
            "epochs to 95% of the best, pre-trained − random",
            BELOW_ZERO,
            partial(ours.curve_change, curve="ensemble_accuracy"),
            _change("table 3"),
        ),
        Claim(
            "That head start is larger on skewed data.",
            "Table III",
            "epochs saved at low α − epochs saved at high α",
            ABOVE_ZERO,
            ours.speedup_by_skew,
            _change("table 3", alpha="1") - _change("table 3", alpha="0.05"),
        ),
        Claim(
            "Pre-trained clients approach their best local accuracy sooner.",
            "Table IV",
            "epochs to 95% of the best, pre-trained − random",
            BELOW_ZERO,
            partial(ours.curve_change, curve="client_accuracy"),
            _change("table 4"),
        ),
        Claim(
            "Pre-trained clients have a lower training loss.",
            "Fig. 6",
            "mean over epochs, pre-trained − random",
            BELOW_ZERO,
            partial(ours.curve_change, curve="client_loss", statistic=pd.Series.mean),
        ),
        Claim(
            "Pre-trained clients have a higher local accuracy.",
            "Fig. 6",
            "mean over epochs, pre-trained − random, points",
            ABOVE_ZERO,
            partial(ours.curve_change, curve="client_accuracy", statistic=pd.Series.mean),
        ),
    ]


def _absolute() -> list[Claim]:
    random = published_mean("table 1", model="resnet18", alpha="0.05")
    pretrained = published_mean("table 5", variant="base")
    return [
        Claim(
            f"At α = 0.05, a {words} ResNet-18 ensemble reaches about {value:.0f}%.",
            source,
            "test accuracy, %",
            (value - MARGIN, value + MARGIN),
            partial(ours.accuracy, weights=weights),
            value,
        )
        for words, weights, source, value in [
            ("randomly initialised", "random", "Table I", random),
            ("pre-trained", "imagenet", "Table V", pretrained),
        ]
    ]
