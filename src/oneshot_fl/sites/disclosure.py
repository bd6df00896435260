"""What a contribution holds and reveals, in words, for whoever has to approve sending it."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from rich.filesize import decimal

from oneshot_fl.data.messages import some_of
from oneshot_fl.data.names import printable
from oneshot_fl.errors import UserError
from oneshot_fl.methods.heads.privacy import drowned_below, noise_deviation
from oneshot_fl.sites.files import Contribution, Header, Privacy
from oneshot_fl.sites.receipts import Receipt
from oneshot_fl.sites.selection import FEW_IMAGES

USUAL_EPSILON, _USUAL_FEATURES = 8, 512


class UndecidedError(UserError):
    """The site's owner has yet to choose between an exact file and a private one."""

    def __init__(self, data: Path, out: Path, kind: str, counts: np.ndarray) -> None:
        self.kind, self.counts = kind, counts[counts > 0]
        call = f"api.contribute({str(data)!r}, {str(out)!r}, "
        exact = call + 'kind="model", ' * (kind == "model") + "exact=True)"
        super().__init__(
            self.choice(exact, f'{call}epsilon={USUAL_EPSILON}, classes="classes.txt")')
        )

    def choice(self, exact: str, private: str) -> str:
        """What each of these two commands means for data of this size."""
        images, classes = int(self.counts.sum()), len(self.counts)
        if self.kind == "model":
            risk = (
                "A model can memorise its images, so an attack may tell whether one is among yours."
            )
        else:
            certainty = "almost surely" if images <= 2 * _USUAL_FEATURES else "with some errors"
            risk = (
                f"With {images:,} images, anyone who has the file and an image can tell, "
                f"{certainty}, whether it is among yours."
            )
        fewest = drowned_below(noise_deviation(USUAL_EPSILON, 1e-5), _USUAL_FEATURES)
        return (
            f"Nothing was written. Choose what the file of these {images:,} images may reveal.\n\n"
            f"  {exact}\n"
            f"    No noise, and the best model. {risk}\n\n"
            f"  {private}\n"
            "    Statistics with noise that limits what anyone can learn of one image; a lower ε "
            "protects more. It needs the sites' agreed classes, one on each line.\n"
            f"    With {_USUAL_FEATURES} features, this noise drowns a class of under about "
            f"{fewest} × √sites images, counted over all sites. Your median class has "
            f"{np.median(self.counts):,.0f}, and {np.sum(self.counts < fewest):,} of your "
            f"{classes:,} would drown if you were the only site."
        )


def spent(new: Receipt, sharing: Sequence[Receipt]) -> Iterator[str]:
    """What a new file adds to the earlier ones that hold some of its images."""
    if not sharing:
        return
    names = some_of(sorted({printable(old.file) for old in sharing}))
    shared = len(new.images & frozenset[bytes]().union(*(old.images for old in sharing)))
    yield f"{shared:,} of its images are also in: {names}. A model can take only one such file."
    if not new.epsilon:
        return
    if any(old.origin != new.origin for old in sharing):
        yield (
            "Some came from another path, and a private file cannot say so. Tell the server which "
            "file this one replaces."
        )
    if not all(old.epsilon for old in sharing):
        yield "One of those files is exact. If it was sent, its images have no guarantee."
    totals = []
    for key in ("epsilon", "delta"):
        each = Counter[bytes]()
        for receipt in (new, *sharing):
            each.update(dict.fromkeys(receipt.images & new.images, getattr(receipt, key) or 0))
        totals.append(max(each.values()))
    guarantee = "ε = {:g} and δ = {:g}".format(*totals)
    yield f"If all the private files are sent, an image has spent up to {guarantee}."


def disclosure(contribution: Contribution) -> str:
    size = decimal(contribution.path.stat().st_size)
    return "\n".join([f"Wrote {contribution.path} ({size}).", *contents(contribution)])


def contents(contribution: Contribution) -> list[str]:
    header = contribution.header
    if header.privacy:
        return _private_contents(header, header.privacy)
    counts = dict(zip(header.classes, contribution.counts, strict=True))
    images = sum(counts.values())
    holds = [
        f"the class names and their image counts: {counted(counts)}",
        _backbone(header),
        f"one digest of all {images:,} images, by which the server notices a duplicate",
        "a random tag of the data's path, and the digests of earlier files of the same images",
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
        if few := [name for name, count in counts.items() if count < FEW_IMAGES]:
            reveals.append(
                f"These classes have under {FEW_IMAGES} images, so their means are close to single "
                f"images' features, and equal to them for one: {some_of(few, 100)}."
            )
        reveals.append("Whether an image is among yours, to anyone who has that image.")
    lines = ["It holds:", *(f"  - {line}" for line in holds)]
    lines += ["It reveals those, and:", *(f"  - {line}" for line in reveals)]
    lines += ["It has no pixels and no image's name. It is neither encrypted nor noised."]
    return lines


def counted(counts: Mapping[str, int]) -> str:
    return some_of([f"{printable(name)} ({count:,})" for name, count in counts.items()], 100)


def _backbone(header: Header) -> str:
    backbone = header.recipe.backbone
    return f"the backbone's name and digest: {backbone.source}, at {backbone.image_size} px"


def _private_contents(header: Header, privacy: Privacy) -> list[str]:
    return [
        "It holds:",
        f"  - the agreed class names: {some_of([*map(printable, header.classes)], 100)}",
        f"  - {_backbone(header)}",
        "  - a random tag of the data's path, by which the server notices a second file",
        "  - noisy counts and sums of features for all those classes, and a noisy sum of products",
        f"It is differentially private with ε = {privacy.epsilon:g} and δ = {privacy.delta:g}: "
        "adding or removing one image with its label changes the chance of any outcome by at most "
        "a factor of e^ε, plus δ.",
        f"The Gaussian noise has a deviation of {privacy.deviation:.4g}, for a sensitivity of "
        f"{privacy.sensitivity:.4g}. Nothing else in the file depends on the images.",
        "The unit is one image. A person with k images has a far weaker guarantee: at this δ, "
        "their ε starts near k × ε and comes to grow with k².",
        "Contributing these images again spends more: the ε and δ of all files that are sent add "
        "up. Sending a copy of this file costs nothing.",
    ]


def describe_model(info: Mapping[str, Any]) -> Iterator[str]:
    """Of a model's header."""
    if info["kind"] == "head":
        features = (f"{key}={value}" for key, value in info["recipe"]["features"].items())
        yield f"Features, at every site: {', '.join(features)}."
    yield tuning(info.get("shrinkage"), info.get("temperature"))
    sites = info.get("contributions", ())
    if any("name" in site for site in sites):
        yield "It names its sites and their counts. Run `combine` again before you share it."
        yield from describe_sites(sites)
    elif sites:
        yield f"From {len(sites):,} files, with {info['images']:,} images in all:"
        yield from (f"  SHA-256: {site['sha256']}" for site in sites)
        if info["epsilon"]:
            yield f"All are private, at an ε of up to {info['epsilon']:g}, so the total is noisy."
    for limits in filter(None, info.get("pixel_ranges", ())):
        yield "Pixel range: {:g} to {:g}.".format(*limits)


def describe_sites(sites: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    """Of the server's record."""
    for site in sorted(sites, key=lambda site: site["name"]):
        about, images = "about " * bool(site["privacy"]), sum(site["counts"].values())
        yield f"From {printable(site['name'])}, with {about}{images:,} images:"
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
