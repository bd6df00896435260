"""Tables of simulated methods. Run it to measure the marks' error rate and power on a grid."""

import sys
from itertools import product

import numpy as np

from oneshot_fl.report.metrics import pack_scores
from oneshot_fl.report.ranking import WORSE, rank

# In points: what a seed gives all methods, what it gives each alone, and the share of the test
# samples on which a method keeps its luck from seed to seed.
KINDS = {
    "independent": {"shared": 0, "own": (2, 2), "steady": 0},
    "correlated": {"shared": 4, "own": (1, 1), "steady": 0.5},
    "unequal": {"shared": 2, "own": (0.2, 5), "steady": 0.5},
    "test set only": {"shared": 0, "own": (0, 0), "steady": 1},
}


def column(draw, means, seeds, samples, shared, own, steady):
    """Each method is right where its luck, or else the sample's ease, is below its accuracy."""
    ease, of_seed = draw.random(samples), draw.normal(0, shared, seeds)
    rivals = []
    for mean, spread in zip(means, np.linspace(*own, len(means)), strict=True):
        luck = np.where(
            draw.random(samples) < steady, draw.random(samples), draw.random((seeds, samples))
        )
        luck = np.where(draw.random(samples) < 0.8, ease, luck)
        correct = 100 * luck < (mean + of_seed + draw.normal(0, spread, seeds))[:, None]
        runs = {
            seed: [
                {
                    "columns": {"dataset": ""},
                    "test_size": samples,
                    "measures": {"accuracy": 100 * row.mean()},
                    "test_scores": pack_scores(row[None]),
                }
            ]
            for seed, row in enumerate(correct)
        }
        rivals.append(({"mean": 100 * correct.mean()}, runs))
    return rivals


def marked(draw, means, seeds, kind, columns=1, samples=1000):
    """Whether each method of one table is marked as worse, in any column."""
    table = [column(draw, means, seeds, samples, **KINDS[kind]) for _ in range(columns)]
    rank(table)
    return np.any([[cell["standing"] == WORSE for cell, _ in own] for own in table], axis=0)


if __name__ == "__main__":
    tables, draw = int(sys.argv[1]), np.random.default_rng(0)
    for kind, methods, seeds in product(KINDS, (2, 3, 6, 12), (3, 5, 10)):
        rate = np.mean([marked(draw, [70] * methods, seeds, kind).any() for _ in range(tables)])
        print(f"{kind}, {methods} equal methods, {seeds} seeds: {rate:.1%}", flush=True)
    for gap, seeds in product((2, 5, 10, 20), (3, 5, 10)):
        means = [70, 70, 70, 70 - gap]
        rate = np.mean(
            [marked(draw, means, seeds, "correlated", 1, 10_000)[-1] for _ in range(tables // 5)]
        )
        print(f"A gap of {gap} among 4 methods, {seeds} seeds: {rate:.0%}", flush=True)
