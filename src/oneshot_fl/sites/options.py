"""What the owner of a site asks of `contribute`, checked before any work."""

from pathlib import Path
from typing import Any, Self

from pydantic import Field

from oneshot_fl.config.base import Integer, Section, checked_section
from oneshot_fl.config.heads import FeatureSettings, PrivacySettings
from oneshot_fl.errors import UserError
from oneshot_fl.methods.heads.privacy import SENSITIVITY, noise_deviation
from oneshot_fl.sites.class_list import agreed_classes
from oneshot_fl.sites.files import CONTRIBUTIONS, Privacy
from oneshot_fl.sites.selection import FEW_SAMPLES


class Options(Section):
    kind: str
    backbone: str | None
    model: str | None
    image_size: Integer | None
    max_tokens: Integer | None
    features: FeatureSettings
    device: str
    min_class_size: Integer = Field(ge=1)
    privacy: Privacy | None
    classes: list[str] | None
    ranges: Any
    exact_labels: bool

    @classmethod
    def of(cls, given: dict[str, Any], exact_labels: bool) -> Self:
        """From the arguments of `contribute`."""
        kind, classes, fewest = given["kind"], given["classes"], given["min_class_size"]
        if kind not in CONTRIBUTIONS:
            raise UserError(f"kind is {kind!r}. Choose from: {', '.join(CONTRIBUTIONS)}.")
        features = {key: given[key] for key in FeatureSettings.model_fields}
        features["quadrants"] &= features["depths"] != 1
        privacy = _privacy(given)
        own = {
            "backbone": str(path) if isinstance(path := given["backbone"], Path) else path,
            "features": checked_section(FeatureSettings, **features),
            "min_class_size": (1 if privacy else FEW_SAMPLES) if fewest is None else fewest,
            "privacy": privacy,
            "classes": None if classes is None else agreed_classes(classes, exact_labels),
            "exact_labels": exact_labels,
        }
        return checked_section(cls, **{key: given.get(key) for key in cls.model_fields} | own)


def _privacy(given: dict[str, Any]) -> Privacy | None:
    asked = {key: given[key] for key in ("epsilon", "delta") if given[key] is not None}
    if "epsilon" not in asked:
        if asked:
            raise UserError("`--delta` alone adds no noise. Give `--epsilon` too, or leave it out.")
        return None
    if given["exact"]:
        raise UserError("`--exact` adds no noise, and `--epsilon` does. Give one of them.")
    privacy = checked_section(PrivacySettings, **asked)
    if given["kind"] == "model":
        raise UserError("Only statistics can be private. Leave out `--kind model` or `--epsilon`.")
    if given["classes"] is None:
        raise UserError(
            "A site's own list of classes would give its samples away. With `--epsilon`, give "
            "`--classes FILE`: all the classes that the sites agreed on, one on each line."
        )
    if given["min_class_size"] not in (None, 1):
        raise UserError(
            "With `--min-class-size`, one sample could bring a whole class in, which would break "
            "the guarantee. Leave it out: the noise already hides small classes."
        )
    deviation = noise_deviation(privacy.epsilon, privacy.delta)
    return Privacy(**privacy.model_dump(), sensitivity=SENSITIVITY, deviation=deviation)
