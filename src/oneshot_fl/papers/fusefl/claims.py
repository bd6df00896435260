"""The findings and design goals of FuseFL, in our words, each with the test that scores it."""

import math
from dataclasses import replace
from functools import partial

from oneshot_fl.models.sizes import Shape, model_size
from oneshot_fl.papers.fusefl import measures as ours
from oneshot_fl.papers.fusefl.design import DESIGN, EARLIER_STUDENTS, published
from oneshot_fl.papers.fusefl.measures import Arm
from oneshot_fl.report.claims import ABOVE_ZERO, BELOW_ZERO, MARGIN, Claim
from oneshot_fl.report.study import where

NO_EXTRA = (-math.inf, 1.1)  # a cost ratio that counts as the same: up to a tenth more
_STUDIES = {"Table 2": "fusefl_datasets", "Table 3": "fusefl_depths"}
_FUSEFL = {"method": "fusefl"}


def claims() -> list[Claim]:
    every = [*_accuracy(), *_goals(), *_ablation(), *_causes()]
    return [replace(claim, design=DESIGN) for claim in every]


def _from_table(
    text: str,
    source: str,
    quantity: str,
    arms: tuple[Arm, Arm],
    bounds: tuple[float, float] = ABOVE_ZERO,
) -> Claim:
    """The published number is the same difference, taken over all of that table."""
    paper = ours.compare(published(source.lower()), *arms)
    datasets, alphas = paper.scope.split("; ")
    return Claim(
        text,
        source,
        f"{quantity}, points",
        bounds,
        partial(ours.contrast, name=_STUDIES[source], first=arms[0], second=arms[1]),
        float(paper.values.mean()),
        f"six datasets; {alphas}" if "," in datasets else paper.scope,
    )


def _accuracy() -> list[Claim]:
    ensemble, mean = {"method": "average"}, {"method": "fedavg_oneshot"}
    students, dense = {"method": EARLIER_STUDENTS}, {"method": "dense"}
    convolved = _FUSEFL | {"fusefl.adapter": "conv1x1"}
    return [
        _from_table(
            "Averaging the clients’ weights once does worse than their ensemble.",
            "Table 2",
            "ensemble − one-shot averaging",
            (ensemble, mean),
        ),
        _from_table(
            "Distilling the ensemble beats averaging the weights.",
            "Table 2",
            "mean of FedDF, DAFL, ADI and DENSE − one-shot averaging",
            (students, mean),
        ),
        _from_table(
            "The ensemble stays above the students distilled from it.",
            "Table 2",
            "ensemble − mean of FedDF, DAFL, ADI and DENSE",
            (ensemble, students),
        ),
        _from_table(
            "FuseFL beats one-shot averaging.",
            "Table 2",
            "FuseFL, mean over K − one-shot averaging",
            (_FUSEFL, mean),
        ),
        _from_table(
            "FuseFL beats DENSE, the best of the earlier methods.",
            "Table 2",
            "FuseFL, mean over K − DENSE",
            (_FUSEFL, dense),
        ),
        _from_table(
            "Under the strongest skew, FuseFL beats even the ensemble.",
            "Table 2",
            "FuseFL, mean over K − ensemble",
            (_FUSEFL | {"alpha": "0.1"}, ensemble),
        ),
        _from_table(
            "A 1×1 convolution is a better adapter than the mean.",
            "Table 3",
            "conv1x1 − average",
            (convolved, _FUSEFL | {"fusefl.adapter": "average"}),
        ),
        _from_table(
            "Clients of mixed depths cost FuseFL little accuracy.",
            "Table 3",
            "mixed − all ResNet-18, both adapters",
            (_FUSEFL | {"model": "mixed"}, _FUSEFL | {"model": "resnet18"}),
            (-MARGIN, math.inf),
        ),
    ]


def _goals() -> list[Claim]:
    (fused_mib,) = where(published("table 4"), clients="5", **{"fusefl.stages": "4"})["accuracy"]
    plain_mib = 4 * model_size(Shape("resnet18", "cifar", 64, 32, 10)).parameters / 2**20

    def ratio(text: str, goal: int, what: str, *columns: str, paper: float | None = None) -> Claim:
        measure = partial(ours.cost_ratio, columns=list(columns))
        quantity = f"{what}, FuseFL ÷ one-shot averaging"
        scope = "from its Table 4, K = 4" if paper else ""
        return Claim(text, f"Design goal {goal}", quantity, NO_EXTRA, measure, paper, scope)

    return [
        ratio("FuseFL uploads no more than one-shot learning does.", 1, "bytes up", "upload_bytes"),
        ratio(
            "Nor does it communicate more, counting what clients download.",
            1,
            "bytes up and down",
            "upload_bytes",
            "download_bytes",
        ),
        Claim(
            "Training on each other’s frozen modules improves the model, beyond calibration.",
            "Design goal 2",
            "K above 1 − K = 1, both calibrated, points",
            ABOVE_ZERO,
            partial(ours.fusion_gain, calibrate="true"),
        ),
        ratio("Clients compute no more.", 3, "multiply-adds of training", "training_macs"),
        ratio("A prediction costs no more.", 3, "multiply-adds per image", "inference_macs"),
        ratio(
            "The model takes no more storage.",
            4,
            "parameters",
            "parameters",
            paper=fused_mib / plain_mib,
        ),
    ]


def _ablation() -> list[Claim]:
    return [
        Claim(
            "Fusion helps when the classifier is not calibrated.",
            "Our ablation",
            "K above 1 − K = 1, neither calibrated, points",
            ABOVE_ZERO,
            partial(ours.fusion_gain, calibrate="false"),
        ),
        Claim(
            "Calibrating the fused classifier helps.",
            "Our ablation",
            "with − without, K above 1, points",
            ABOVE_ZERO,
            ours.calibration_gain,
        ),
    ]


def _causes() -> list[Claim]:
    probes = [
        ("keep less of the input", "input_information", "I(H;X), nats per pixel", BELOW_ZERO),
        ("hold more of the label", "label_information", "I(H;Y), nats", ABOVE_ZERO),
        ("separate the classes better", "separability", "linear accuracy, points", ABOVE_ZERO),
    ]
    # A fused model has more channels than one client. Unfused clients side by side have as many.
    unfused = [
        ("an isolated client’s", "Figure 2", {"probe.of": "isolated"}),
        ("those of unfused clients, side by side", "Our control", {"fusefl.stages": "1"}),
    ]
    others: list[tuple[str, Arm]] = [
        ("the ensemble", {"method": "average"}),
        ("calibrated isolated clients", _FUSEFL | {"fusefl.stages": "1"}),
    ]
    return [
        *(
            Claim(
                f"Fused features {words} than {whose}.",
                source,
                f"fused − theirs, mean over depths of {quantity}",
                bounds,
                partial(ours.probe_change, curve=curve, against=arm),
            )
            for whose, source, arm in unfused
            for words, curve, quantity, bounds in probes
        ),
        Claim(
            "A client that trains alone fits spurious features.",
            "Causal argument",
            "isolated clients’ accuracy lost to stamps, points",
            ABOVE_ZERO,
            partial(ours.spurious_loss, arm={"method": "isolated"}),
        ),
        *(
            Claim(
                f"FuseFL suffers less from spurious features than {words}.",
                "Causal argument",
                "their accuracy lost to stamps − FuseFL’s, points",
                ABOVE_ZERO,
                partial(ours.spurious_protection, against=arm),
            )
            for words, arm in others
        ),
    ]
