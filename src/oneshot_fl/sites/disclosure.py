"""What a contribution holds and reveals, in words, for whoever has to approve sending it."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from rich.filesize import decimal

from oneshot_fl.data.encoding import Categorical
from oneshot_fl.data.messages import some_of
from oneshot_fl.data.names import printable
from oneshot_fl.errors import UserError
from oneshot_fl.methods.heads.privacy import noise_deviation
from oneshot_fl.sites.columns import TableRecipe
from oneshot_fl.sites.files import Contribution, Header, Privacy
from oneshot_fl.sites.joint import fewest_heard
from oneshot_fl.sites.receipts import Receipt
from oneshot_fl.sites.selection import FEW_SAMPLES

USUAL_EPSILON = 8
_USUAL_FEATURES = {"image": 512, "text": 384, "row": 40}


class UndecidedError(UserError):
    """The site's owner has yet to choose between an exact file and a private one."""

    def __init__(
        self,
        data: Path,
        out: Path,
        kind: str,
        reading: Mapping[str, Any],
        noun: str,
        labels: np.ndarray,
    ) -> None:
        self.kind, self.noun = kind, noun
        self.counts = np.unique(labels[labels != ""], return_counts=True)[1]
        given = [f"{key}={value!r}, " for key, value in reading.items()]
        call = f"api.contribute({str(data)!r}, {str(out)!r}, {''.join(given)}"
        exact = call + 'kind="model", ' * (kind == "model") + "exact=True)"
        agreed = 'classes="classes.txt"' + ', ranges="ranges.yaml"' * (noun == "row")
        super().__init__(self.choice(exact, f"{call}epsilon={USUAL_EPSILON}, {agreed})"))

    def choice(self, exact: str, private: str) -> str:
        """What each of these two commands means for data of this size."""
        count, noun, features = int(self.counts.sum()), self.noun, _USUAL_FEATURES[self.noun]
        certainty = "almost surely" if count <= 2 * features else "with some errors"
        risk = (
            "A model can memorise its images, so an attack may tell whether one is among yours."
            if self.kind == "model"
            else f"With {count:,} {noun}s, anyone who has the file can tell, {certainty}, whether "
            f"a given {noun} is among yours."
        )
        ranges = ", and each column's range or categories, as in `age: [0, 100]`" * (noun == "row")
        fewest = fewest_heard(noise_deviation(USUAL_EPSILON, 1e-5), features, noun)
        return (
            f"Nothing was written. Choose what the file of these {count:,} {noun}s may reveal.\n\n"
            f"  {exact}\n"
            f"    No noise, and the best model. {risk}\n\n"
            f"  {private}\n"
            f"    Statistics with noise that limits what anyone can learn of one {noun}; a lower ε "
            f"protects more. It needs the sites' agreed classes, one on each line{ranges}.\n"
            f"    With {features} features, this noise drowns a class of under about "
            f"{fewest} × √sites {noun}s, counted over all sites. Your median class has "
            f"{np.median(self.counts):,.0f}, and {np.sum(self.counts < fewest):,} of your "
            f"{len(self.counts):,} would drown if you were the only site."
        )


def spent(new: Receipt, sharing: Sequence[tuple[Receipt, list[bool]]], noun: str) -> Iterator[str]:
    """What a new file adds to earlier ones. Each comes with which of the new samples it holds."""
    if not sharing:
        return
    earlier, held = [old for old, _ in sharing], np.array([own for _, own in sharing])
    names = some_of(sorted({printable(old.file) for old in earlier}))
    shared = held.any(axis=0).sum()
    yield f"{shared:,} of its {noun}s are also in: {names}. Unless by chance, send only one file."
    if not (new.epsilon and new.delta):
        return
    if any(old.origin != new.origin for old in earlier):
        yield (
            "Some came from another path, and a private file cannot say so. Tell the server which "
            "file this one replaces."
        )
    if not all(old.epsilon for old in earlier):
        yield f"One of those files is exact. If it was sent, its {noun}s have no guarantee."
    epsilon, delta = (held.T @ [(old.epsilon or 0, old.delta or 0) for old in earlier]).max(axis=0)
    guarantee = f"ε = {epsilon + new.epsilon:g} and δ = {delta + new.delta:g}"
    yield f"If all the private files are sent, one {noun} has spent up to {guarantee}."


def disclosure(contribution: Contribution) -> str:
    size = decimal(contribution.path.stat().st_size)
    return "\n".join([f"Wrote {contribution.path} ({size}).", *contents(contribution)])


def contents(contribution: Contribution) -> list[str]:
    header = contribution.header
    if header.privacy:
        return _private_contents(header, header.privacy)
    counts = dict(zip(header.classes, contribution.counts, strict=True))
    noun = header.noun
    holds = [
        f"the class names and their {noun} counts: {counted(counts)}",
        *_recipe(header),
        f"one digest of all {noun}s, by which the server notices a duplicate",
        f"a random tag of the data's path, and the digests of earlier files of the same {noun}s",
    ]
    if header.kind == "model":
        holds.append("the weights of a model that was trained on the images, and its mean scores")
        reveals = [
            "A model can memorise its images. Attacks can tell whether it was trained on a given "
            "one, and can rebuild likenesses of a class."
        ]
    else:
        side = contribution.arrays["sums"].shape[1]
        holds.append(f"each class's sum of {side:,} features, and the features' sum of products")
        reveals = ["Each class's mean features, from which a likeness of the class can be rebuilt."]
        if noun == "row":
            reveals = [
                "Each column's mean for each class and category. Where two such groups differ by "
                "one row, or a value lies far from all others, that row can be worked out."
            ]
        if few := [name for name, count in counts.items() if count < FEW_SAMPLES]:
            reveals.append(
                f"These classes have under {FEW_SAMPLES} {noun}s, so their means are close to "
                f"single {noun}s' features, and equal to them for one: {some_of(few, 100)}."
            )
        reveals.append(f"Whether a given {noun} is among yours, to anyone who has it.")
    lines = ["It holds:", *(f"  - {line}" for line in holds)]
    lines += ["It reveals those, and:", *(f"  - {line}" for line in reveals)]
    lines += [f"It has no {noun} itself, and no file's name. It is neither encrypted nor noised."]
    return lines


def counted(counts: Mapping[str, int]) -> str:
    return some_of([f"{printable(name)} ({count:,})" for name, count in counts.items()], 100)


def _recipe(header: Header) -> Iterator[str]:
    if header.reading:
        yield f"how the table was read: {', '.join(f'{k}={v}' for k, v in header.reading.items())}"
    if isinstance(recipe := header.recipe, TableRecipe):
        numbers = "agreed ranges" if header.privacy else "means and deviations"
        yield f"the columns' names, the numbers' {numbers}, and these categories:"
        for one in (one for one in recipe.columns if isinstance(one, Categorical)):
            listed = [printable(name) or "(missing)" for name in one.categories]
            yield f"  of {printable(one.name)}: {some_of(listed, 100) or 'none'}"
    else:
        yield f"the backbone's name and digest: {backbone_of(recipe.model_dump())}"


def backbone_of(recipe: Mapping[str, Any]) -> str:
    backbone = recipe["backbone"]
    size = (
        f"{backbone['max_tokens']} tokens"
        if backbone.get("max_tokens")
        else f"{backbone['image_size']} px"
    )
    return f"{backbone['source']}, at {size}"


def _private_contents(header: Header, privacy: Privacy) -> list[str]:
    noun = header.noun
    return [
        "It holds:",
        f"  - the agreed class names: {some_of([*map(printable, header.classes)], 100)}",
        *(f"  - {line}" for line in _recipe(header)),
        "  - a random tag of the data's path, by which the server notices a second file",
        "  - noisy counts and sums of features for all those classes, and a noisy sum of products",
        f"It is differentially private with ε = {privacy.epsilon:g} and δ = {privacy.delta:g}: "
        f"adding or removing one {noun} with its label changes the chance of any outcome by at "
        "most a factor of e^ε, plus δ.",
        f"The Gaussian noise has a deviation of {privacy.deviation:.4g}, for a sensitivity of "
        f"{privacy.sensitivity:.4g}. Nothing else in the file depends on the {noun}s.",
        f"The unit is one {noun}. A person with k {noun}s has a far weaker guarantee: at this δ, "
        "their ε starts near k × ε and comes to grow with k².",
        f"Contributing these {noun}s again spends more: the ε and δ of all files that are sent add "
        "up. Sending a copy of this file costs nothing.",
    ]


def describe_model(info: Mapping[str, Any]) -> Iterator[str]:
    """Of a model's header."""
    if "vectors" in info:
        columns = [printable(column["name"]) for column in info["vectors"]["encoding"]]
        yield f"Columns: {some_of(columns, 100)}."
    else:
        yield f"Backbone: {backbone_of(info['recipe'])}."
    if info["kind"] == "head":
        features = (f"{key}={value}" for key, value in info["recipe"]["features"].items())
        yield f"Features, at every site: {', '.join(features)}."
    yield tuning(info.get("shrinkage"), info.get("temperature"))
    sites = info.get("contributions", ())
    if any("name" in site for site in sites):
        yield "It names its sites and their counts. Run `combine` again before you share it."
        yield from describe_sites(sites)
    elif sites:
        yield f"From {len(sites):,} files, with {info['images']:,} samples in all:"
        yield from (f"  SHA-256: {site['sha256']}" for site in sites)
        if info["epsilon"]:
            yield f"All are private, at an ε of up to {info['epsilon']:g}, so the total is noisy."
    for limits in filter(None, info.get("pixel_ranges", ())):
        yield "Pixel range: {:g} to {:g}.".format(*limits)


def describe_sites(sites: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    """Of the server's record."""
    for site in sorted(sites, key=lambda site: site["name"]):
        about, images = "about " * bool(site["privacy"]), sum(site["counts"].values())
        yield f"From {printable(site['name'])}, with {about}{images:,} samples:"
        yield f"  SHA-256: {site['sha256']}"
        yield f"  {'noisy ' * bool(about)}counts: {counted(site['counts'])}"
        options = [
            f"{k}={v:g}" for k, v in ((site["options"] or {}) | (site["privacy"] or {})).items()
        ]
        unset = "not recorded" if site["options"] is None else "none of its own"
        yield f"  options: {', '.join(options) or unset}{'' if about else '; no privacy noise'}"


def tuning(shrinkage: float | None, temperature: float | None) -> str:
    text = f"Temperature: {temperature:.3g}." if temperature else "No temperature."
    return f"Shrinkage: {shrinkage:g}. {text}" if shrinkage else text
