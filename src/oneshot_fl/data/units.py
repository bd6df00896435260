"""Finds the samples that must stay on one side of a split, and draws such splits.

A *unit* is a sample with its copies, and with the other samples of its patient. Each sample's unit
is named by the index of its first member, so `units == arange(n)` where nothing is tied.
"""

from collections.abc import Hashable, Iterable

import numpy as np

FEWEST_GROUPS = 20
"""Fewer groups are kinds of samples, such as sites or age bands, and too few to draw from."""
_FALSE_COPIES = 0.05  # the share of the rows taken for copies that chance may explain
_MISLABELLED_COPIES = 10
_LOG_OF_NO_CHANCE = -100  # as of a row of twenty measurements, or an embedding


def first_equal(keys: Iterable[Hashable]) -> np.ndarray:
    """For each key, the index of the first that equals it. None and "" equal no other."""
    seen: dict[Hashable, int] = {}
    firsts = (i if key in (None, "") else seen.setdefault(key, i) for i, key in enumerate(keys))
    return np.fromiter(firsts, np.int64)


def are_tied(units: np.ndarray) -> bool:
    return bool((units != np.arange(len(units))).any())


def copied_rows(columns: Iterable[np.ndarray], labels: np.ndarray) -> np.ndarray:
    """For each row of a table, the first of which it is a copy, or itself.

    Where columns have few values, different cases are equal by chance. So rows are ranked from the
    least likely, as if the columns were independent, and equal ones count as copies as far down as
    chance explains at most 5% of them (Benjamini and Hochberg's rule). Columns that depend on
    each other hide chance from that, but then many equal rows have different classes.
    """
    import pandas as pd

    alone = np.arange(len(labels))
    patterns, log_chance = np.zeros_like(alone), np.zeros(len(alone))
    for column in columns:
        codes, values = pd.factorize(column, use_na_sentinel=False)
        patterns, distinct = pd.factorize(patterns * len(values) + codes)
        if len(distinct) == len(alone):
            return alone
        log_chance += np.log(np.bincount(codes) / len(alone))[codes]
    first = first_equal(patterns.tolist())
    is_repeated = np.bincount(first)[first] > 1
    order = np.lexsort((first, log_chance))
    expected = np.cumsum(-np.expm1(-len(alone) * np.exp(log_chance[order])))
    # A lone pair must be a hundred times less likely, or one table in twenty would have one.
    allowed = _FALSE_COPIES * (np.cumsum(is_repeated[order]) - 1.98)
    least = log_chance[order[expected <= allowed]].max(initial=-np.inf)
    copied = is_repeated & (log_chance <= least)
    is_mixed = np.bincount(first, labels != labels[first])[first] > 0
    if is_mixed[copied].sum() > _MISLABELLED_COPIES + _FALSE_COPIES * copied.sum():
        copied &= log_chance < _LOG_OF_NO_CHANCE
    return np.where(copied, first, alone)


def joined_units(copies: np.ndarray, patients: np.ndarray) -> np.ndarray:
    """The units of samples that are tied in either way. Both are as `first_equal` returns them."""
    if not (are_tied(copies) and are_tied(patients)):
        return np.minimum(copies, patients)
    from scipy.sparse import coo_array, csgraph

    # An image that many patients have, such as a blank slice, would make them all one unit.
    alone, pairs = np.arange(len(copies)), np.unique([copies, patients], axis=1)
    most = max(2, len(np.unique(patients)) // 10)
    copies = np.where(np.bincount(pairs[0])[copies] > most, alone, copies)
    ends = np.tile(alone, 2), np.concatenate([copies, patients])
    ties = coo_array((np.ones(len(ends[0])), ends), shape=(len(alone), len(alone)))
    return first_equal(csgraph.connected_components(ties, directed=False)[1].tolist())


def redrawn_whole(
    drawn: np.ndarray,
    units: np.ndarray,
    strata: np.ndarray,
    order: np.ndarray,
    clients: np.ndarray | None = None,
) -> np.ndarray:
    """A mask of whole units, with about as many samples of each stratum as the mask `drawn`.

    `order` is a random permutation of the samples. Every stratum, and each of `clients`, keeps a
    sample outside the mask. Within that, a stratum that had a sample in `drawn` gets one.
    """
    strata = np.unique(strata, return_inverse=True)[1]
    quotas = np.bincount(strata, drawn).astype(np.int64).tolist()
    kinds = [strata]
    if clients is not None:
        kinds.append(len(quotas) + np.unique(clients, return_inverse=True)[1])
    left, lacking = np.bincount(np.concatenate(kinds)).tolist(), quotas.copy()
    members: dict[int, dict[int, int]] = {}  # of each unit, by stratum
    for kind in kinds:
        for unit, stratum in zip(units.tolist(), kind.tolist(), strict=True):
            counts = members.setdefault(unit, {})
            counts[stratum] = counts.get(stratum, 0) + 1
    # Each unit goes by one of its samples, so that a large one comes no earlier than a small one.
    names, firsts = np.unique(units, return_index=True)
    shuffled, taken = names[np.argsort(order[firsts])].tolist(), set()

    def wanted(unit: int) -> list[tuple[int, int]]:
        return [(stratum, n) for stratum, n in members[unit].items() if stratum < len(quotas)]

    def take(unit: int) -> None:
        if all(left[stratum] > n for stratum, n in members[unit].items()):
            taken.add(unit)
            for stratum, n in members[unit].items():
                left[stratum] -= n
            for stratum, n in wanted(unit):
                lacking[stratum] -= n

    for unit in shuffled:
        if sum(n * (n - 2 * lacking[s]) for s, n in wanted(unit)) < 0:  # the squared miss shrinks
            take(unit)
    for unit in sorted(shuffled, key=lambda unit: sum(members[unit].values())):
        if any(lacking[s] == quotas[s] > 0 for s, _ in wanted(unit)):
            take(unit)
    return np.isin(units, list(taken))
