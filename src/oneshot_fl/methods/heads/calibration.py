"""Chooses a head's shrinkage and temperature from the sums that it is fitted on, with no more data.

Both heads are ridge regressions at heart, so generalised cross-validation gives the moments that
their scores would have on samples left out. docs/sites.md has the method and its limits.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.optimize import brentq
from scipy.special import softmax

from oneshot_fl.config.heads import HeadSettings
from oneshot_fl.methods.heads.linear import ROUNDING, Fit, feature_units
from oneshot_fl.methods.heads.privacy import denoised, from_generator, noise_floor, noised
from oneshot_fl.methods.heads.statistics import Statistics

CANDIDATES = (0.001, 0.003, 0.01, 0.03, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 0.9)
MAX_CLASSES, MIN_SHRINKAGE = 2000, 1e-6
_DRAWS = 8192
# Fitted on training images of CIFAR-10, Fashion-MNIST and the digits.
_FEW_CLASSES, _WIDENING_OF_FEW, _WIDENING_OF_MANY, _GAMMA_SHAPE = 10, 1.2, 1.6, 4
_SPLITS, _SPLIT_SHARE = 8, 0.5


@dataclass(frozen=True)
class LeftOutMoments:
    """Moments of a head's scores on samples that it was not fitted on."""

    shares: np.ndarray
    means: np.ndarray
    """A row for each true class."""
    covariance: np.ndarray
    """Within the classes, pooled."""
    targets: np.ndarray
    """For each class, the scores of a sample that the regression fits perfectly."""

    @cached_property
    def _steps(self) -> np.ndarray:
        return self.targets - self.targets.mean(axis=0)

    @cached_property
    def _as_predictions(self) -> tuple[np.ndarray, np.ndarray]:
        """The classes' offsets and the covariance, of the regression's predicted labels."""
        inverse = np.linalg.pinv(self._steps, rcond=ROUNDING)
        offsets = self.means - self.shares @ self.means
        return offsets @ inverse, inverse.T @ self.covariance @ inverse

    @property
    def _agreement(self) -> float:
        """The slope of those predictions on the one-hot labels."""
        own = self.shares @ self._as_predictions[0].diagonal()
        return max(float(own / (1 - self.shares @ self.shares)), 0)

    def explained(self) -> float:
        """The squared correlation of the two."""
        offsets, covariance = self._as_predictions
        variance = self.shares @ np.sum(offsets**2, axis=1) + max(np.trace(covariance), 0)
        return self._agreement**2 * (1 - self.shares @ self.shares) / max(variance, ROUNDING)

    def simulated(self, count: int, draw: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Scores and labels. Real classes overlap more than Gaussians with one covariance do."""
        labels = np.searchsorted(np.cumsum(self.shares), (np.arange(count) + 0.5) / count)
        variances, axes = np.linalg.eigh(self.covariance)
        pooled = (draw.normal(size=(count, len(axes))) * np.sqrt(variances.clip(0))) @ axes.T
        if len(axes) > _FEW_CLASSES:
            return self.means[labels] + _WIDENING_OF_MANY * pooled, labels
        share = min(self._agreement, 1)
        spread = (1 - share) ** 0.5 * pooled + share**0.5 * self._strayed(labels, draw)
        return self.means[labels] + _WIDENING_OF_FEW * spread, labels

    def _strayed(self, labels: np.ndarray, draw: np.random.Generator) -> np.ndarray:
        """Skewed steps toward other classes. The variance between two belongs to those two."""
        covariance = self._as_predictions[1]
        pairs = (-covariance).clip(0) * (1 - np.eye(len(covariance)))
        pairs *= max(np.trace(covariance), 0) / max(pairs.sum(), 1e-300)
        deviations = np.sqrt(pairs / (self.shares[:, None] + self.shares) / _GAMMA_SHAPE)[labels]
        amounts = deviations * (draw.gamma(_GAMMA_SHAPE, size=deviations.shape) - _GAMMA_SHAPE)
        amounts[np.arange(len(labels)), labels] = -amounts.sum(axis=1)
        return amounts @ self._steps


class _Trial:
    """Fits on `fitted`, and measures on `scored`: the same samples, with independent noise."""

    def __init__(
        self,
        fitted: Statistics,
        scored: Statistics,
        deviation: float,
        settings: HeadSettings,
        is_centred: bool,
    ) -> None:
        self.fitted, self.settings, self.is_centred = fitted, settings, is_centred
        self.shares, scale = fitted.counts / fitted.samples, feature_units(fitted, settings) ** -0.5
        self.means = scored.sums / fitted.counts[:, None]
        self.moments = Statistics(fitted.counts, scored.sums, scored.triangle).second_moments()
        moments = fitted.second_moments() - is_centred * np.outer(fitted.mean, fitted.mean)
        self.spectrum = np.linalg.eigvalsh(scale * moments * scale[:, None]).clip(0)
        offsets = scale * (fitted.sums / fitted.counts[:, None] - fitted.mean)
        self.spread = self.spectrum.mean() - is_centred * self.shares @ np.mean(offsets**2, axis=1)
        self.floor = noise_floor(fitted, deviation)

    def _leverage(self, shrinkage: float) -> float:
        """How much of a sample's fitted score comes from its own label, on average."""
        ridge, samples = shrinkage / (1 - shrinkage) * self.spread, self.fitted.samples
        spectrum = self.spectrum[::-1][: samples - self.is_centred]
        freedom = np.sum((spectrum - self.floor).clip(0) / (spectrum + ridge))
        if self.floor:  # noise inflates the spectrum, whose true sum is at most 1
            freedom = min(freedom, 1 / (self.floor + ridge))
        return float(self.is_centred + freedom) / samples

    def left_out(self, fit: Fit, shrinkage: float) -> LeftOutMoments:
        head = fit(self.fitted, self.settings.model_copy(update={"shrinkage": shrinkage}))
        weight, bias = head.weight - head.weight.mean(axis=0), head.bias - head.bias.mean()
        means, shares = self.means @ weight.T, self.shares
        covariance = weight @ self.moments @ weight.T - (shares[:, None] * means).T @ means
        targets = np.eye(len(shares))
        if self.is_centred:
            own = self.fitted.sums / self.fitted.counts[:, None] @ weight.T
            targets = own + bias + (np.diag(1 / shares) - 1) / (1 - shrinkage)
        targets -= targets.mean(axis=1, keepdims=True)
        stretch = 1 / (1 - self._leverage(shrinkage))  # of each residual
        means = targets + stretch * (means + bias - targets)
        return LeftOutMoments(shares, means, stretch**2 * covariance, targets)


def why_not(statistics: Statistics, shrinkages: Sequence[float]) -> str | None:
    """What keeps these statistics from telling how a head does on new samples."""
    if len(statistics.counts) > MAX_CLASSES:
        return f"there are more than {MAX_CLASSES:,} classes"
    if min(shrinkages) < MIN_SHRINKAGE:
        return f"the shrinkage is below {MIN_SHRINKAGE:g}"
    squares = np.sum(statistics.squares)
    within = squares - np.sum(statistics.sums**2 / statistics.counts[:, None])
    return "no class has two different images" if within <= ROUNDING * squares else None


def _trials(
    total: Statistics, deviation: float, settings: HeadSettings, is_centred: bool
) -> Iterator[_Trial]:
    if not deviation:
        yield _Trial(total, total, 0, settings, is_centred)
    for split in range(_SPLITS if deviation else 0):
        # Adding more noise to one copy, and taking a multiple off the other, parts their noises.
        fitted, scored = (
            noised(total, deviation, _seeded(split, share))
            for share in (_SPLIT_SHARE, -1 / _SPLIT_SHARE)
        )
        more = deviation * np.hypot(1, _SPLIT_SHARE)
        yield _Trial(denoised(fitted, more), scored, more, settings, is_centred)


def _seeded(seed: int, share: float) -> Callable[[np.ndarray, float], np.ndarray]:
    noising = from_generator(np.random.default_rng(seed))
    return lambda vector, deviation: vector + share * (noising(vector, deviation) - vector)


def _temperature(estimates: Sequence[LeftOutMoments], samples: int) -> float:
    draw = np.random.default_rng(0)
    each = [estimate.simulated(_DRAWS // len(estimates), draw) for estimate in estimates]
    scores, labels = map(np.concatenate, zip(*each, strict=True))
    return matching_temperature(scores, labels, samples)


def matching_temperature(scores: np.ndarray, labels: np.ndarray, samples: int) -> float:
    """At which the mean confidence of these scores is their accuracy. They rest on `samples`."""
    chance = 1 / scores.shape[1]
    # One more sample, guessed at random, keeps a few easy ones from promising certainty.
    accuracy = (samples * np.mean(scores.argmax(axis=1) == labels) + chance) / (samples + 1)

    def excess(log_temperature: float) -> float:
        confidence = softmax(scores / np.exp(log_temperature), axis=1).max(axis=1).mean()
        return confidence - max(accuracy, 1.01 * chance)

    return float(np.exp(brentq(excess, -40, 40, xtol=1e-4))) if excess(-40) > 0 else 1.0


def calibrate(
    fit: Fit,
    total: Statistics,
    deviation: float,
    settings: HeadSettings,
    shrinkages: Sequence[float],
    is_centred: bool,
    advance: Callable[[float], None] = lambda _: None,
) -> tuple[float, float]:
    """A shrinkage out of these, and its temperature. `deviation` is that of the total's noise.

    `is_centred` tells the Gaussian head from the ridge head. `advance` gets the share just done.
    """
    estimates, samples = {shrinkage: list[LeftOutMoments]() for shrinkage in shrinkages}, 0
    for trial in _trials(total, deviation, settings, is_centred):
        samples = trial.fitted.samples
        for shrinkage, own in estimates.items():
            own.append(trial.left_out(fit, shrinkage))
            advance(1 / len(estimates) / (_SPLITS if deviation else 1))
    scores = {key: np.mean([each.explained() for each in own]) for key, own in estimates.items()}
    enough = max(scores.values()) * (1 - 1 / samples)  # within one sample's worth of the best
    best = max(key for key, score in scores.items() if score >= enough)
    return best, _temperature(estimates[best], samples)
