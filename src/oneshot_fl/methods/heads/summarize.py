"""What one client uploads for a head. It needs no torch."""

from collections.abc import Sequence

import numpy as np

from oneshot_fl.config.heads import FeatureSettings, HeadSettings, PrivacySettings
from oneshot_fl.config.settings import BACKBONE_KEYS, SPLIT_KEYS
from oneshot_fl.data.partition import VALIDATING, units_of
from oneshot_fl.data.seeds import generator
from oneshot_fl.methods.heads.costs import HeadWorkload
from oneshot_fl.methods.heads.features import labelled_batches
from oneshot_fl.methods.heads.privacy import from_generator, noise_deviation, noised
from oneshot_fl.methods.heads.statistics import Statistics
from oneshot_fl.stages.cost import CPU_FLOPS, START_SECONDS, Cost
from oneshot_fl.stages.job import Job, Product
from oneshot_fl.stages.planner import Inputs, Planner
from oneshot_fl.stages.stage import register_stage
from oneshot_fl.stages.validation import data_of
from oneshot_fl.store.results import Arrays
from oneshot_fl.store.resume import Resume

HEAD_KEYS = SPLIT_KEYS | BACKBONE_KEYS | {"precision"}
_SPELT_AS = "gaussian_head"  # one head's settings stand for any, so that all share these jobs


def _plan(run: Planner, inputs: Inputs) -> list[Job]:
    keys = {*FeatureSettings.model_fields, *PrivacySettings.model_fields, "tune_shrinkage"}
    own = run.settings.of(run.method.name, HeadSettings).model_dump(include=keys)
    settings = run.only(HEAD_KEYS | {"validation"}).changed(_SPELT_AS, **own)
    return run.add_per_client(summarize_client, settings, lambda _: inputs)


def _cost(job: Job, device: str) -> Cost:
    load, own = HeadWorkload(job), job.settings.of(_SPELT_AS, HeadSettings)
    side = load.length(own)
    seconds = START_SECONDS + 4 * (side**2 * load.train / load.clients) / CPU_FLOPS
    disk = 4 * side**2 * (1 + own.tune_shrinkage)
    return Cost(seconds, load.memory_bytes(side), disk, needs=load.moments(own))


def views_of(job: Job, part: str) -> Sequence[Arrays]:
    """What a backbone made of the images. Vectors need none."""
    views = [result.under(f"{part}/") for result in job.all_inputs("features")]
    return views or [{"whole0": job.input("dataset")[f"{part}_images"]}]


@register_stage("summaries", revision=1, shares=("head_statistics",), plan=_plan, cost=_cost)
def summarize_client(job: Job, resume: Resume) -> Product:
    split, dataset = job.settings.split, job.input("dataset")
    own, labels = job.settings.of(_SPELT_AS, HeadSettings), dataset["train_labels"]
    _, dealt = data_of(job)
    parts = {"trained": (dealt["owners"] == job.client) & (dealt["held"] != VALIDATING)}
    if own.tune_shrinkage:
        # Drawn per sample and not per client, so that the choice is the same for any split.
        held = generator(split.seed, "head hold-out").random(len(labels)) < split.holdout
        held = held if (units := units_of(dataset)) is None else held[units]
        parts = {"trained": parts["trained"] & ~held, "held": parts["trained"] & held}
    views = views_of(job, "train")
    arrays: dict[str, np.ndarray] = {}
    for part, chosen in parts.items():
        batches = labelled_batches(views, labels, np.flatnonzero(chosen), own, split.seed)
        total = Statistics.of(batches, len(dataset.info["classes"]))
        if own.epsilon:  # no noisy count is 0, so every class is sent
            draw = generator(split.seed, "privacy noise", job.client)
            total = noised(total, noise_deviation(own.epsilon, own.delta), from_generator(draw))
        upload = total.upload()
        arrays |= {f"{part}/{name}": value for name, value in upload.items()}
    return Product(arrays, {"upload_bytes": sum(value.nbytes for value in arrays.values())})
