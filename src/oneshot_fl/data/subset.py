"""Divides images or vectors into a training and a test part, the same in every run."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from oneshot_fl.data.messages import some_of
from oneshot_fl.data.units import FEWEST_GROUPS, are_tied, first_equal, joined_units, redrawn_whole
from oneshot_fl.errors import UserError

# Private, so that the runs of all seeds share one prepared dataset.
_SEED = 20_240_917
TEST_SHARE = 0.2


@dataclass(frozen=True)
class Rows:
    """What decides a dataset's parts. `train` and `test` are indices into the other arrays."""

    classes: list[str]
    labels: np.ndarray
    train: np.ndarray
    test: np.ndarray | None
    copies: np.ndarray
    """The same number for a sample and its copies."""
    clients: np.ndarray | None
    groups: np.ndarray | None
    """Each sample's `group`, or else its client."""
    noun: str


def divide(
    name: str, rows: Rows, sizes: Mapping[str, int | None]
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray], dict[str, Any]]:
    """The indices of each part, and a prepared dataset's arrays and header, less the samples.

    `sizes` has the size of each part that is to be a subset.
    """
    patients, notes, warnings = _patients(rows), list[str](), list[str]()
    train, test = (
        _drawn(name, rows, patients, notes) if rows.test is None else (rows.train, rows.test)
    )
    train = _without_leaks(name, rows, patients, train, test, notes, warnings)
    parts = {"train": train, "test": test}
    chosen = {
        part: own[chosen_subset(name, part, rows.labels[own], sizes.get(part), rows.noun)]
        for part, own in parts.items()
    }
    arrays = {f"{part}_labels": rows.labels[own].astype(np.int64) for part, own in chosen.items()}
    available = {part: len(own) for part, own in parts.items()}
    info: dict[str, Any] = {"classes": rows.classes, "available": available, "notes": notes}
    # Any further array changes the fingerprint, and so retrains all that follows.
    if are_tied(units := _units(rows, patients, chosen["train"])):
        arrays["train_units"] = units
        notes.append(
            f"Its {len(units):,} training {rows.noun}s are {len(np.unique(units)):,} "
            f"{_whole(rows, patients)}, and each is held out whole or not at all."
        )
    if rows.clients is not None:
        names = np.unique(rows.clients[train])
        arrays["train_clients"] = np.searchsorted(names, rows.clients[chosen["train"]])
        info["clients"] = names.tolist()
    if rows.groups is not None and any(groups := rows.groups[chosen["test"]].tolist()):
        names, numbers = np.unique([group or "(none)" for group in groups], return_inverse=True)
        info |= {"groups": names.tolist(), "test_groups": numbers.tolist()}
    return chosen, arrays, info | ({"warnings": warnings} if warnings else {})


def _own_groups(rows: Rows) -> set[str]:
    """Those of the training samples, unless they are only the clients, or sets of clients."""
    if rows.groups is None:
        return set()
    groups = rows.groups[rows.train].tolist()
    if rows.clients is not None:
        clients = rows.clients[rows.train].tolist()
        if len(set(zip(clients, groups, strict=True))) == len(set(clients)):
            return set()
    return set(groups) - {""}


def _patients(rows: Rows) -> np.ndarray:
    """Each sample's group if groups are to stay whole, and otherwise no name."""
    if rows.groups is not None and len(_own_groups(rows)) >= FEWEST_GROUPS:
        return rows.groups
    return np.full(len(rows.labels), "", object)


def _units(rows: Rows, patients: np.ndarray, among: np.ndarray) -> np.ndarray:
    return joined_units(*(first_equal(ties[among].tolist()) for ties in (rows.copies, patients)))


def _whole(rows: Rows, patients: np.ndarray) -> str:
    return "groups" if any(patients) else f"distinct {rows.noun}s with their copies"


def _drawn(
    name: str, rows: Rows, patients: np.ndarray, notes: list[str]
) -> tuple[np.ndarray, np.ndarray]:
    labels, units = rows.labels[rows.train], _units(rows, patients, rows.train)
    is_test, how = np.isin(np.arange(len(labels)), stratified_split(labels)[1]), ""
    if are_tied(units) and is_test.any():
        order = np.random.RandomState(_SEED).permutation(len(labels))
        clients = None if rows.clients is None else rows.clients[rows.train]
        is_test = redrawn_whole(is_test, units, labels, order, clients)
        how = f" They were drawn as whole {_whole(rows, patients)}."
        if not is_test.any():
            raise UserError(
                f"No test split can be drawn from {name}: its {len(labels):,} {rows.noun}s are "
                f"{len(np.unique(units)):,} {_whole(rows, patients)}, and each is the only one of "
                "a class or a client. Add data, or give the split yourself."
            )
    if 1 < (count := len(_own_groups(rows))) < FEWEST_GROUPS:
        how += f" Its {count} groups are on both sides; {FEWEST_GROUPS} or more would stay whole."
    notes.append(
        f"It has no test split, so {is_test.sum():,} of its {len(labels):,} {rows.noun}s were set "
        f"aside at random, with the classes in proportion and a fixed seed.{how}"
    )
    return rows.train[~is_test], rows.train[is_test]


def _without_leaks(
    name: str,
    rows: Rows,
    patients: np.ndarray,
    train: np.ndarray,
    test: np.ndarray,
    notes: list[str],
    warnings: list[str],
) -> np.ndarray:
    """The training samples that give no test sample away. The test part stays as it is."""
    noun, is_copy = rows.noun, np.isin(rows.copies[train], rows.copies[test])
    tested = set(patients[test].tolist()) - {""}
    shared = tested.intersection(patients[train].tolist())
    # Where most tested groups are trained on too, the split was made within groups, as of regions.
    if len(shared) > len(tested) / 2:
        warnings.append(
            f"{len(shared):,} of its {len(tested):,} test groups also have training {noun}s, so "
            "the accuracy is that for known groups. To score new ones, such as new patients, split "
            "by group, or give no split."
        )
        shared = set()
    is_known = np.array([patient in shared for patient in patients[train]], bool) & ~is_copy
    reasons = {
        f"they are copies of test {noun}s": is_copy,
        "their groups are tested on": is_known,
    }
    said = [
        f"{leaks.sum():,} of its training {noun}s are left out, as {why}."
        for why, leaks in reasons.items()
        if leaks.any()
    ]
    kept = train[~(is_copy | is_known)]
    if len(lost := np.setdiff1d(rows.labels[train], rows.labels[kept])):
        classes = some_of([rows.classes[label] for label in lost])
        raise UserError(
            f"{name} cannot be used. {' '.join(said)} That leaves none of the classes {classes}. "
            f"Give test {noun}s that are not trained on, or no split."
        )
    notes += said
    return kept


def stratified_subset(labels: np.ndarray, size: int, *, keep_every_class: bool) -> np.ndarray:
    """Ascending indices of exactly `size` samples, with the classes in their proportions."""
    classes, counts = np.unique(labels, return_counts=True)
    quotas = _quotas(counts, size, minimum=int(keep_every_class))
    # NumPy freezes the stream of RandomState, but not that of Generator, between versions.
    shuffled = np.random.RandomState(_SEED).permutation(len(labels))
    chosen = [
        shuffled[labels[shuffled] == label][:quota]
        for label, quota in zip(classes, quotas, strict=True)
    ]
    return np.sort(np.concatenate(chosen))


def stratified_split(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The samples to train on, and the fifth to test on."""
    size = max(len(np.unique(labels)), round(len(labels) * (1 - TEST_SHARE)))
    train = stratified_subset(labels, size, keep_every_class=True) if size else np.arange(0)
    return train, np.setdiff1d(np.arange(len(labels)), train)


def chosen_subset(
    name: str, part: str, labels: np.ndarray, size: int | None, noun: str
) -> np.ndarray:
    """The samples that `train_size` or `test_size` keeps."""
    available = len(labels)
    if size is None or not available:  # an empty split is reported with the other problems
        return np.arange(available)
    if size > available:
        raise UserError(
            f"{part}_size is {size}, but {name} has only {available} {part} {noun}s. "
            f"Lower {part}_size, or set it to null to use them all."
        )
    keep_every_class = part == "train"
    smallest = len(np.unique(labels)) if keep_every_class else 1
    if size < smallest:
        reason = f"each of the {smallest} classes of {name}" if keep_every_class else "the test set"
        one = "an image" if noun == "image" else f"a {noun}"
        raise UserError(
            f"{part}_size is {size}, but {reason} needs {one}. Raise it to {smallest} or more."
        )
    return stratified_subset(labels, size, keep_every_class=keep_every_class)


def _quotas(counts: np.ndarray, size: int, minimum: int) -> np.ndarray:
    """Largest-remainder rounding; the classes furthest above their share pay for the minimum."""
    shares = counts * size / counts.sum()
    quotas = np.maximum(shares.astype(np.int64), minimum)
    while quotas.sum() < size:
        quotas[np.argmax(shares - quotas)] += 1
    while quotas.sum() > size:
        quotas[np.argmax(np.where(quotas > minimum, quotas - shares, -np.inf))] -= 1
    return quotas
