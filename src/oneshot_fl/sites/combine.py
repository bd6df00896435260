"""The server's side: contributions into one model. It needs no torch, and no network."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import Field

from oneshot_fl.config.base import Real, Section, checked_section
from oneshot_fl.config.datasets import MAX_CLASSES, MAX_CLIENTS
from oneshot_fl.config.heads import FeatureSettings, HeadSettings
from oneshot_fl.config.weights import weights_file
from oneshot_fl.data.messages import some_of
from oneshot_fl.data.names import merge_notes, merged_names, printable
from oneshot_fl.errors import UserError
from oneshot_fl.methods import METHODS
from oneshot_fl.methods.for_sites import SITE_METHODS
from oneshot_fl.methods.heads.privacy import as_if_unit_length
from oneshot_fl.methods.heads.recipe import LOCAL_COPY, Recipe
from oneshot_fl.methods.heads.statistics import Statistics
from oneshot_fl.sites.columns import (
    TableRecipe,
    converted,
    disagreements,
    pooled_columns,
    vector_widths,
)
from oneshot_fl.sites.files import RECORD_SUFFIX, Contribution, Header, open_stored
from oneshot_fl.sites.joint import ensemble_arrays, ensemble_temperature, fit_head, sent_by
from oneshot_fl.sites.receipts import receipts, remember_backbone
from oneshot_fl.stages.method import fixed_mixes
from oneshot_fl.store.files import check_output, file_digest, write_text
from oneshot_fl.store.results import SITE_FORMAT_VERSION, fingerprint, save_result, sealed

_UNCALIBRATED = "Confidence is not calibrated, since these files scored no held-out image: {}."


class _Given(Section):
    temperature: Real | None = Field(gt=0)


@dataclass(frozen=True)
class Combined:
    """What `combine` made."""

    path: Path
    method: str
    """How the files were combined."""
    classes: list[str]
    """The names of all the sites' classes."""
    counts: np.ndarray
    """Samples per site and class. A private site's are noisy."""
    shrinkage: float | None = None
    """A head's, as given or chosen."""
    temperature: float | None = None
    """What its scores are divided by. None if its confidence is not calibrated."""
    notes: Sequence[str] = ()
    """What its user should know."""
    is_noisy: bool = False
    """Whether any of the files is private."""
    noun: str = "image"
    """The kind of their samples."""

    @property
    def record(self) -> Path:
        """The server's record of the sites, which is not for sharing."""
        return _record_of(self.path)

    def lookalikes(self) -> list[list[str]]:
        """Names that stay apart, though sites may have meant one class by them."""
        groups: dict[str, list[str]] = {}
        for name in self.classes:
            groups.setdefault("".join(filter(str.isalnum, name.casefold())), []).append(name)
        return [names for plain, names in groups.items() if plain and len(names) > 1]


def combine(
    files: Iterable[Path | str],
    out: Path | str,
    *,
    method: str | None = None,
    shrinkage: float | None = None,
    temperature: float | None = None,
    exact_labels: bool = False,
    force: bool = False,
) -> Combined:
    """Make one model from the sites' files, and write it to `out`.

        api.combine(["north.safetensors", "south.safetensors"], "model.safetensors")

    Classes are matched by name. The order of the files changes nothing. A head's `shrinkage` and
    `temperature` are chosen from the files, unless they are given. The record of the sites goes
    beside the model. Replacing a model whose sites' files are gone takes `force`.
    """
    out, temperature = Path(out), checked_section(_Given, temperature=temperature).temperature
    if shrinkage is not None:
        shrinkage = checked_section(HeadSettings, shrinkage=shrinkage).shrinkage
    paths = [Path(file) for file in files]
    _check_replaceable(out, paths, force)
    sites = _agreeing(paths)
    first = sites[0].header
    method = method or SITE_METHODS[first.kind][0]
    if method not in SITE_METHODS[first.kind]:
        raise UserError(
            f"method is {method!r}, but these files allow: {', '.join(SITE_METHODS[first.kind])}."
        )
    exact = exact_labels or any("exact_labels" in (site.header.options or ()) for site in sites)
    spelt = merged_names(Counter(name for site in sites for name in site.header.classes), exact)
    classes = sorted(set(spelt.values()))
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise UserError(
            f"A model needs 2 to {MAX_CLASSES:,} classes, and these files hold "
            f"{some_of(classes)}. Add sites, or check their class names."
        )
    numbers = {name: number for number, name in enumerate(classes)}
    places = [np.array([numbers[spelt[name]] for name in site.header.classes]) for site in sites]
    counts = np.zeros((len(sites), len(classes)), np.int64)
    for row, site, place in zip(counts, sites, places, strict=True):
        np.add.at(row, place, site.counts)
    notes, private = merge_notes("classes", spelt), [s.header.privacy for s in sites]
    info: dict[str, Any] = {
        "contributions": [site.digests() for site in sites],
        "images": int(counts.sum()),
        "epsilon": max(each.epsilon for each in private if each) if all(private) else None,
        "pixel_ranges": sorted({site.header.pixel_range for site in sites}, key=str),
    }
    reading = _shared_reading(sites, exact)
    sent = (sent_by(site, place, len(classes)) for site, place in zip(sites, places, strict=True))
    if isinstance(first.recipe, TableRecipe):
        table, statistics = _in_one_encoding(sites, list(sent), exact, notes)
        vectors = table.model_dump(include={"format", "file_columns"})
        vectors |= {"encoding": table.encoding.as_info(), "reading": reading}
        vectors |= {"vector_widths": vector_widths(one.name for one in first.recipe.columns)}
        info |= {"kind": "vector_head", "vectors": vectors, "clips": table.unit_length}
        info |= {"features": FeatureSettings.pick({}).model_dump(), "seed": 0}
        scale = table.scale
    else:
        info |= {"kind": "head", "recipe": _shared_recipe(sites).model_dump()}
        info |= {"reading": reading} if first.reading else {}
        pairs, scale = zip(sent, private, strict=True), 1
        statistics = (as_if_unit_length(s) if any(private) and not own else s for s, own in pairs)

    if first.kind == "statistics":
        joint = fit_head(sites, statistics, classes, METHODS[method], shrinkage, temperature)
        shrinkage, temperature, notes = joint.shrinkage, joint.temperature, notes + joint.notes
        info |= {"shrinkage": shrinkage}
        arrays = {"weight": scale * joint.head.weight, "bias": joint.head.bias}
    else:
        shrinkage, weights = None, fixed_mixes()[method](counts)
        if not (temperature := temperature or ensemble_temperature(sites, counts, weights)):
            lacking = [printable(site.path.name) for site in sites if not site.header.held_out]
            notes.append(_UNCALIBRATED.format(some_of(lacking)))
        info, arrays = info | {"kind": "ensemble"}, ensemble_arrays(sites, places, weights)
    info |= {"method": method, "classes": classes, "temperature": temperature}
    save_result(out, arrays, sealed(arrays, info), SITE_FORMAT_VERSION)
    record = {"model_sha256": file_digest(out), "contributions": [site.record() for site in sites]}
    write_text(_record_of(out), json.dumps(record, indent=2) + "\n")
    return Combined(
        out, method, classes, counts, shrinkage, temperature, notes, any(private), first.noun
    )


def _record_of(model: Path) -> Path:
    return model.parent / (model.name + RECORD_SUFFIX)


def _check_replaceable(out: Path, paths: list[Path], force: bool) -> None:
    """A model and its record can be made again while all the files that made them are at hand."""
    listed: dict[Path, list[dict[str, Any]]] = {out: [], _record_of(out): []}
    with suppress(UserError):
        listed[out] = open_stored(out).info.get("contributions", [])
    with suppress(OSError, ValueError, KeyError, TypeError):  # any file may lie there
        sites = json.loads(_record_of(out).read_bytes())["contributions"]
        paths = [*paths, *(Path(site["path"]) for site in sites)]
        listed[_record_of(out)] = sites
    at_hand = set()
    for path in {path.absolute() for path in paths} if any(listed.values()) else ():
        with suppress(OSError):
            at_hand.add(file_digest(path))
    for file, sites in listed.items():
        can_return = bool(sites) and all(site.get("sha256") in at_hand for site in sites)
        check_output(file, force=force or can_return)


def _shared_reading(sites: Sequence[Contribution], exact: bool) -> dict[str, Any]:
    """The usual names of the columns of labels and texts, and every site's marks for a gap."""
    each, shared = [site.header.reading or {} for site in sites], dict[str, Any]()
    for key in ("label", "text"):
        if given := sorted(str(own[key]) for own in each if key in own):
            shared[key] = max(given, key=given.count)
    missing = sorted({mark for own in each for mark in own.get("missing", ())})
    return shared | {"missing": missing or None, "exact_labels": exact or None}


def _tables(sites: Iterable[Contribution]) -> dict[Path, TableRecipe]:
    return {s.path: s.header.recipe for s in sites if isinstance(s.header.recipe, TableRecipe)}


def _in_one_encoding(
    sites: Sequence[Contribution], sent: list[Statistics], exact: bool, notes: list[str]
) -> tuple[TableRecipe, Iterator[Statistics]]:
    """That of the private files, or else that of all the rows in one table."""
    own = {
        path: (recipe, s) for (path, recipe), s in zip(_tables(sites).items(), sent, strict=True)
    }
    joint = max((recipe for recipe, _ in own.values()), key=lambda recipe: recipe.unit_length)
    if not joint.unit_length:
        columns, said = pooled_columns(own, exact)
        joint = joint.model_copy(update={"columns": columns})
        notes += said
    return joint, (
        total if recipe.unit_length else converted(total, recipe.columns, joint, exact)
        for recipe, total in own.values()
    )


def _shared_recipe(sites: Sequence[Contribution]) -> Recipe:
    """With the backbone's public name if any site has one, and with no path."""
    recipes = [site.header.recipe for site in sites if isinstance(site.header.recipe, Recipe)]
    for recipe in recipes:  # up to format version 2, a file held its backbone's path
        backbone = recipe.backbone
        if (
            backbone.digest
            and recipe.without_path() != recipe
            and weights_file(backbone.source)[0].exists()
        ):
            remember_backbone(backbone.digest, backbone.source)
    recipe = min((r.without_path() for r in recipes), key=lambda r: r.backbone.source == LOCAL_COPY)
    return recipe.model_copy(update={"unit_length": any(each.unit_length for each in recipes)})


def _terms(header: Header) -> dict[str, Any]:
    """What sites must agree on. Where a site keeps its copy of the backbone is not among it."""
    terms: dict[str, Any] = {"kind": header.kind, "kind of sample": header.noun}
    if isinstance(recipe := header.recipe, TableRecipe):
        return terms | {"format": recipe.format}
    backbone = recipe.backbone
    return terms | {
        "backbone": backbone.digest or backbone.architecture,
        "image size": backbone.image_size,
        "max_tokens": backbone.max_tokens,
        "normalisation": (backbone.mean, backbone.deviation),
        **recipe.features.model_dump(),
        "seed": recipe.seed,
    }


def _difference(site: Contribution, usual: Contribution) -> str | None:
    own, expected = _terms(site.header), _terms(usual.header)
    if not (key := next((key for key in own if own[key] != expected[key]), None)):
        return None
    for terms, recipe in ((own, site.header.recipe), (expected, usual.header.recipe)):
        if isinstance(recipe, Recipe):
            terms["backbone"] = f"{recipe.backbone.source}, {terms['backbone']!s:.12}"
    return (
        f"{site.path} has a different {key} ({own[key]}) from {usual.path} "
        f"({expected[key]}). "
        "Make it again with the same options."
    )


def _repeats(sites: Sequence[Contribution]) -> Iterator[str]:
    """Pairs of files that share samples, by their headers or by this machine's receipts."""
    known = {receipt.sha256: receipt for receipt in receipts(s.sha256 for s in sites)}
    for one, other in combinations(sites, 2):
        a, b, here, there = one.header, other.header, known.get(one.sha256), known.get(other.sha256)
        if (
            one.sha256 in (b.repeats or ())
            or other.sha256 in (a.repeats or ())
            or (here and there and here.is_repeated_in(there.members.digests, there.data))
        ):
            shared = f"some of the same {a.noun}s"
        elif a.origin and a.origin == b.origin and (a.privacy or b.privacy):
            shared = "the same site's data"
        else:
            continue
        yield (
            f"{other.path} and {one.path} were made from {shared}, which would count twice. "
            f"Keep one, or contribute all their {a.noun}s in one file."
        )


def _agreeing(paths: list[Path]) -> list[Contribution]:
    """Every file that cannot be used is named, in one message."""
    if not 1 <= len(paths) <= MAX_CLIENTS:
        raise UserError(f"There are {len(paths):,} files. Give 1 to {MAX_CLIENTS:,}.")
    sites, problems = dict[str, Contribution](), []
    for path in paths:
        try:
            site = Contribution.load(path)
        except UserError as error:
            problems.append(str(error))
            continue
        identity = site.header.data_digest or fingerprint(site.arrays)  # only a copy has its noise
        if (twin := sites.setdefault(identity, site)) is not site:
            problems.append(
                f"{path} is a duplicate: it has the same samples as {twin.path}. Keep one."
            )
    problems += _repeats(list(sites.values()))
    if sites:  # the odd one out is blamed, even if it comes first
        groups: dict[str, list[Contribution]] = {}
        for site in sites.values():
            groups.setdefault(repr(_terms(site.header)), []).append(site)
        usual = max(groups.values(), key=len)[0]
        problems += filter(None, (_difference(site, usual) for site in sites.values()))
    problems += disagreements(_tables(sites.values()))
    if problems:
        raise UserError("\n".join(problems))
    return [sites[identity] for identity in sorted(sites)]
