"""Deals a dataset to clients, and sets their hold-outs aside.

Each way of dealing returns one array of indices per client.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from oneshot_fl.config.datasets import MIN_CLIENT_SAMPLES
from oneshot_fl.config.run_settings import RunSettings
from oneshot_fl.data.messages import Progress
from oneshot_fl.data.seeds import Stream, generator
from oneshot_fl.data.units import redrawn_whole
from oneshot_fl.errors import UserError
from oneshot_fl.store.results import Result

VALIDATING = 2
"""In a split's `held`: a held-out sample that stands in for a test sample, for `tune`."""
MAX_DRAWS = 30_000  # CIFAR-10 with 20 clients at α = 0.01 can take over 8,000
_FEWEST_DRAWS, _FEWEST_DEALS = 50, 40_000  # before giving up early; that many classes take 2 s
_NEGLIGIBLE_CHANCE = 1e-6


def iid(labels: ArrayLike, clients: int, seed: int) -> list[np.ndarray]:
    """Deal equal random shares."""
    samples = _check_clients(labels, clients)
    order = np.random.default_rng(seed).permutation(samples)
    return [np.sort(part) for part in np.array_split(order, clients)]


def natural(owners: ArrayLike) -> list[np.ndarray]:
    """`owners` names each sample's client. Clients are numbered in the order of their names."""
    owners = np.asarray(owners)
    return [np.flatnonzero(owners == name) for name in np.unique(owners)]


def quantity(labels: ArrayLike, clients: int, alpha: float, seed: int) -> list[np.ndarray]:
    """Every client gets the minimum, and the rest is dealt in Dirichlet(alpha) shares."""
    _check_alpha(alpha)
    samples, draw = _check_clients(labels, clients), np.random.default_rng(seed)
    shares = draw.dirichlet(np.full(clients, alpha))
    spare = np.cumsum(shares)[:-1] * (samples - clients * MIN_CLIENT_SAMPLES)
    cuts = spare.astype(np.int64) + MIN_CLIENT_SAMPLES * np.arange(1, clients)
    return [np.sort(part) for part in np.split(draw.permutation(samples), cuts)]


def shards(labels: ArrayLike, clients: int, shards_per_client: int, seed: int) -> list[np.ndarray]:
    """Sort the samples by class, cut them into equal runs, and deal those at random.

    This gives each client few classes (McMahan et al., 2017).
    """
    samples, count = _check_clients(labels, clients), clients * shards_per_client
    if not 1 <= count <= samples:
        raise UserError(
            f"shards_per_client is {shards_per_client}, but {samples} samples allow 1 to "
            f"{samples // clients} for each of {clients} clients. Change it."
        )
    draw = np.random.default_rng(seed)
    order = draw.permutation(samples)
    runs = np.array_split(order[np.argsort(np.asarray(labels)[order], kind="stable")], count)
    hands = draw.permutation(count).reshape(clients, shards_per_client)
    return [np.sort(np.concatenate([runs[run] for run in hand])) for hand in hands]


def dirichlet(
    labels: ArrayLike,
    clients: int,
    alpha: float,
    seed: int,
    *,
    min_size: int = MIN_CLIENT_SAMPLES,
    max_draws: int = MAX_DRAWS,
) -> list[np.ndarray]:
    """Deal each class by Dirichlet(alpha) shares, until every client has `min_size` samples.

    It draws as FENS does (Allouah et al., 2024), so that the splits are the same.
    For example, `dirichlet(labels, clients=20, alpha=0.1, seed=90)` gives 20 arrays of indices.
    """
    labels = np.asarray(labels)
    _check_alpha(alpha)
    _check_clients(labels, clients, min_size)
    draw = np.random.default_rng(seed)
    classes = [np.flatnonzero(labels == label) for label in np.unique(labels)]
    shorts: list[int] = []
    trial = max(_FEWEST_DRAWS, _FEWEST_DEALS // len(classes))
    with Progress("Drawing a split", max_draws) as progress:
        while len(shorts) < max_draws:
            owners, short = _draw_owners(classes, clients, alpha, min_size, draw)
            if owners is not None:
                return [np.flatnonzero(owners == client) for client in range(clients)]
            shorts.append(short)
            if len(shorts) == trial and max_draws * chance_of_none(shorts) < _NEGLIGIBLE_CHANCE:
                break
            progress.advance()
    raise UserError(
        f"No split gave each of {clients} clients {min_size} samples in {len(shorts):,} draws "
        f"at alpha {alpha}; the best left {min(shorts, default=clients)} with fewer. "
        "Raise `alpha`, lower `clients`, or use more data."
    )


def chance_of_none(shorts: list[int]) -> float:
    """A generous estimate of the chance that a draw leaves no client short, from past draws.

    It is that of 0 under a (negative) binomial with their mean and twice their variance.
    """
    mean = float(np.mean(shorts))
    dispersion = max(2 * float(np.var(shorts)) / mean, 0.25) if mean else 1
    return math.exp(-mean) if dispersion == 1 else dispersion ** (mean / (1 - dispersion))


def _draw_owners(
    classes: list[np.ndarray],
    clients: int,
    alpha: float,
    min_size: int,
    draw: np.random.Generator,
) -> tuple[np.ndarray | None, int]:
    """Each sample's client, or None if this draw has to be redone, and the clients left short."""
    total = sum(len(members) for members in classes)
    sizes = np.zeros(clients, dtype=np.int64)
    dealt = []
    for members in classes:
        shuffled = draw.permutation(members)
        shares = draw.dirichlet(np.full(clients, alpha)) * (sizes < total / clients)
        if not shares.any():  # at a tiny alpha, the whole class can fall to full clients
            continue
        cuts = (np.cumsum(shares / shares.sum()) * len(members)).astype(np.int64)[:-1]
        counts = np.diff(cuts, prepend=0, append=len(members))
        sizes += counts
        dealt.append((shuffled, counts))
    short = int((sizes < min_size).sum())
    if len(dealt) < len(classes) or short:
        return None, short
    owners = np.empty(total, dtype=np.int64)
    for shuffled, counts in dealt:
        owners[shuffled] = np.repeat(np.arange(clients), counts)
    return owners, 0


def _check_clients(labels: ArrayLike, clients: int, min_size: int = MIN_CLIENT_SAMPLES) -> int:
    """Returns the number of samples."""
    samples = len(np.asarray(labels))
    if not 1 <= clients <= samples // min_size:
        raise UserError(
            f"clients is {clients}, but {samples} samples allow 1 to {samples // min_size} "
            f"clients of {min_size} samples each. Change `clients`, or use more data."
        )
    return samples


def _check_alpha(alpha: float) -> None:
    if not 0 < alpha < np.inf:
        raise UserError(f"alpha is {alpha}, but it must be greater than 0. Try 0.1 or 1.")


def hold_out(
    indices: np.ndarray, share: float, seed: int, client: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return (train, held out). A positive share holds out at least one sample, never all."""
    count = min(max(int(len(indices) * share + 1e-9), share > 0), len(indices) - 1)
    shuffled = generator(seed, Stream.HOLDOUT, client).permutation(indices)
    return np.sort(shuffled[count:]), np.sort(shuffled[:count])


def held_out(
    parts: list[np.ndarray], owners: np.ndarray, units: np.ndarray | None, share: float, seed: int
) -> np.ndarray:
    """Whether each sample is held out. A unit is so at all the clients that have it, or at none."""
    held = np.zeros(len(owners), bool)
    for client, indices in enumerate(parts):
        held[hold_out(indices, share, seed, client)[1]] = True
    if units is None:
        return held
    whole = redrawn_whole(held, units, owners, generator(seed, "held units").permutation(len(held)))
    has_ties = np.isin(owners, owners[np.bincount(units)[units] > 1])
    return np.where(has_ties, whole, held)  # so that one client's copies move no other's hold-out


def units_of(dataset: Result, among: np.ndarray | slice = slice(None)) -> np.ndarray | None:
    """Those of a prepared dataset's training samples. None if no two must stay together."""
    return dataset["train_units"][among] if "train_units" in dataset.names else None


def uploading(settings: RunSettings) -> list[int]:
    """The clients that are not absent. Whoever is absent stays so when `absent_clients` rises."""
    clients, absent = settings.split.clients, settings.ensemble.absent_clients
    if not absent:
        return list(range(clients))
    order = generator(settings.split.seed, "absent clients").permutation(clients)
    return sorted(order[absent:].tolist())


def split_of_uploading(split: Result, settings: RunSettings) -> dict[str, np.ndarray]:
    """The split as the server meets it, with the clients that upload numbered from 0.

    An absent client's samples have the owner -1, and are in no hold-out.
    """
    present = uploading(settings)
    numbers = np.full(len(split["class_counts"]), -1, np.int32)
    numbers[present] = range(len(present))
    owners = numbers[split["owners"]]
    counts = {name: split[name][present] for name in ("class_counts", "train_counts")}
    return counts | {"owners": owners, "held": split["held"] * (owners >= 0)}


def groups_of(dataset: Result, split: Result) -> tuple[np.ndarray, list[str]] | None:
    """Each test sample's group and the groups' names: the corruptions, or else the data's own."""
    for result in (split, dataset):
        if names := result.info.get("groups"):
            # In the header they leave the fingerprint alone, and so every client's result.
            holder = result if "test_groups" in result.names else result.info
            return np.asarray(holder["test_groups"], np.int64), names
    return None
