"""One head from the sites' statistics, or one ensemble from their models, with its temperature."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add

import numpy as np
from scipy.special import ndtri

from oneshot_fl.config.heads import HeadSettings
from oneshot_fl.data.messages import Progress, some_of
from oneshot_fl.data.names import printable
from oneshot_fl.errors import UserError
from oneshot_fl.methods.heads.calibration import (
    CANDIDATES,
    calibrate,
    matching_temperature,
    why_not,
)
from oneshot_fl.methods.heads.linear import Head, with_intercept
from oneshot_fl.methods.heads.privacy import (
    COUNT_WEIGHT,
    denoised,
    drowned_below,
    noise_deviation,
)
from oneshot_fl.methods.heads.recipe import Recipe
from oneshot_fl.methods.heads.statistics import Statistics
from oneshot_fl.sites.files import Contribution, Moments, Privacy
from oneshot_fl.stages.method import Method
from oneshot_fl.store.results import Arrays

_EPSILONS = (0.5, 1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1000)
# A member's logits on a class that it lacks, as shares of their mean and deviation on its own.
# Fitted on training images of CIFAR-10.
_FOREIGN_MEAN, _FOREIGN_DEVIATION = 0.7, 0.6
# A row is shorter than 1, since its numbers fill only part of their ranges.
_ROW_LENGTH = 0.4
_DRAWS, _MOST_SCORES = 8192, 10**7


@dataclass(frozen=True)
class JointHead:
    head: Head
    shrinkage: float
    temperature: float | None
    notes: list[str]


def fit_head(
    sites: Sequence[Contribution],
    statistics: Iterable[Statistics],
    classes: list[str],
    method: Method,
    shrinkage: float | None,
    temperature: float | None,
) -> JointHead:
    """It chooses whichever of the last two is None. `statistics` are in one encoding."""
    private = [site.header.privacy for site in sites if site.header.privacy]
    recipe, fit = sites[0].header.recipe, method.server.function
    deviation = math.hypot(*(privacy.deviation for privacy in private))
    total = reduce(add, statistics)
    if private:
        _check_not_drowned(total, private, sites[0].header.noun)
    usable = denoised(total, deviation) if private else total
    is_mixed = False
    if isinstance(recipe, Recipe):
        is_mixed = recipe.features.depths > 1 or recipe.features.random_features > 0
    elif not method.has_logits:
        fit = with_intercept(fit)
    settings = HeadSettings.pick({"standardize": is_mixed and not private})
    notes = list(_privacy_notes(sites, classes, total, deviation)) if private else []

    def chosen(candidates: Sequence[float]) -> tuple[float, float | None]:
        if reason := why_not(usable, candidates):
            notes.append(f"Confidence is not calibrated, since {reason}.")
            return shrinkage or settings.shrinkage, None
        with Progress("Calibrating", 1000) as progress:
            fitting = fit, total, deviation, settings, candidates
            centred = method.has_logits
            return calibrate(*fitting, centred, lambda share: progress.advance(round(1000 * share)))

    if not (shrinkage and temperature):
        shrinkage, found = chosen([shrinkage] if shrinkage else CANDIDATES)
        temperature = temperature or found
    head = fit(usable, settings.model_copy(update={"shrinkage": shrinkage}))
    return JointHead(head, shrinkage, temperature, notes)


def sent_by(site: Contribution, place: np.ndarray, classes: int) -> Statistics:
    """With a row for each of all sites' classes. `place` numbers the site's own."""
    own = site.arrays.get("counts", site.counts)
    counts, sums = np.zeros(classes, own.dtype), np.zeros((classes, site.arrays["sums"].shape[1]))
    np.add.at(counts, place, own)  # two of its names may be one class
    np.add.at(sums, place, site.arrays["sums"])
    return Statistics(counts, sums, site.arrays["triangle"])


def fewest_heard(deviation: float, features: int, noun: str) -> int:
    """The size of a class that this noise does not drown."""
    return drowned_below(deviation / (_ROW_LENGTH if noun == "row" else 1), features)


def _check_not_drowned(total: Statistics, private: Sequence[Privacy], noun: str) -> None:
    classes, features = total.sums.shape
    # The counts are noisy too. By chance, the largest passes this margin once in a hundred.
    margin = -ndtri(0.01 / classes) / COUNT_WEIGHT

    def needed(deviation: float, margins: int) -> int:
        return fewest_heard(deviation, features, noun) + math.ceil(margins * margin * deviation)

    deviation = math.hypot(*(privacy.deviation for privacy in private))
    if total.counts.max() >= needed(deviation, 1):
        return
    typical = total.counts.mean()
    at_least = typical - 2 * deviation / COUNT_WEIGHT / math.sqrt(classes)
    held = (
        f"these have about {typical:,.0f} on average" if at_least > 0 else "it hides their counts"
    )

    def needed_at(epsilon: float) -> int:
        each = (min(own.deviation, noise_deviation(epsilon, own.delta)) for own in private)
        return needed(math.hypot(*each), 2)

    enough = next((e for e in _EPSILONS if at_least > 0 and needed_at(e) <= at_least), None)
    if enough:
        way = f"`--epsilon {enough:g}` or more, which protects less"
    else:
        epsilon = next((e for e in _EPSILONS if e >= 8 * max(p.epsilon for p in private)), 1000)
        way = f"a higher ε ({epsilon:g} needs {needed_at(epsilon):,} {noun}s in a class)"
    raise UserError(
        f"The noise drowns every class, so no model was written. It takes about "
        f"{needed(deviation, 2):,} {noun}s in a class, over all sites, and {held}. "
        f"Add {noun}s, or contribute again with {way}, or with `--exact`."
    )


def _privacy_notes(
    sites: Sequence[Contribution], classes: list[str], total: Statistics, deviation: float
) -> Iterator[str]:
    if plain := [printable(site.path.name) for site in sites if not site.header.privacy]:
        yield f"These files have no noise, so their samples have no guarantee: {some_of(plain)}."
    fewest = fewest_heard(deviation, total.sums.shape[1], sites[0].header.noun)
    if drowned := [printable(classes[index]) for index in np.flatnonzero(total.counts < fewest)]:
        yield (
            f"Warning: The noise drowns a class of under about {fewest:,} samples, so the model "
            f"knows little of: {some_of(drowned)}. It needs more samples, or a higher ε."
        )


def reweighted(member: Arrays, outputs: np.ndarray, weights: np.ndarray) -> dict[str, np.ndarray]:
    """A site's model, with one of its `outputs` for each class, times that class's weight."""
    weight, bias = (
        weights[:, None] * member["fc.weight"][outputs],
        weights * member["fc.bias"][outputs],
    )
    return {**member, "fc.weight": weight.astype(np.float32), "fc.bias": bias.astype(np.float32)}


def ensemble_arrays(
    sites: Sequence[Contribution], places: Sequence[np.ndarray], weights: np.ndarray
) -> dict[str, np.ndarray]:
    """The weights are shares of the sites' counts, so they are multiplied in and not stored."""
    arrays: dict[str, np.ndarray] = {}
    for index, (site, place) in enumerate(zip(sites, places, strict=True)):
        outputs = np.full(weights.shape[1], len(place))  # the last stands for all that it lacks
        for own in np.argsort(site.counts, kind="stable"):  # of two spellings, the commoner
            outputs[place[own]] = own
        member = reweighted(site.arrays, outputs, weights[index])
        arrays |= {f"site{index}/{name}": values for name, values in member.items()}
    return arrays


def ensemble_temperature(
    sites: Sequence[Contribution], counts: np.ndarray, weights: np.ndarray
) -> float | None:
    """From Gaussian logits with the moments that each site measured. None if one has none."""
    measured = [site.header.held_out for site in sites if site.header.held_out]
    if len(measured) < len(sites):
        return None
    classes, shares = counts.shape[1], counts.sum(axis=0) / counts.sum()
    draws = min(_DRAWS, _MOST_SCORES // classes)
    labels = np.searchsorted(np.cumsum(shares), (np.arange(draws) + 0.5) / draws)
    present, rows = np.unique(labels, return_inverse=True)
    # Members share a start and err alike, so their deviations add up as their means do.
    moments = np.zeros((len(present), classes, 2))
    for held, holds, weight in zip(measured, counts > 0, weights, strict=True):
        own = np.where((present[:, None] == np.arange(classes))[..., None], held.true, held.others)
        own[~holds[present]] = _foreign(held.true, held.others, int(holds.sum()))
        own[:, ~holds] = held.lacking
        moments += weight[:, None] * own
    scores = np.random.default_rng(0).normal(moments[rows, :, 0], np.abs(moments[rows, :, 1]))
    return matching_temperature(scores, labels, sum(held.images for held in measured))


def _foreign(true: Moments, others: Moments, classes: int) -> Moments:
    if classes == 1:  # it never learnt to tell its class from any other
        return true
    shares, (means, deviations) = np.array([1, classes - 1]) / classes, np.transpose([true, others])
    mean = shares @ means
    deviation = math.sqrt(shares @ (deviations**2 + (means - mean) ** 2))
    return _FOREIGN_MEAN * mean, _FOREIGN_DEVIATION * deviation
