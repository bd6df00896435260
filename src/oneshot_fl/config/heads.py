"""The settings of the closed-form heads."""

from typing import Any, Literal

from pydantic import Field

from oneshot_fl.config.base import Integer, Real, Section

DEFAULT_BACKBONE = "timm/resnet18.a1_in1k"
DEFAULT_TEXT_BACKBONE = "sentence-transformers/all-MiniLM-L6-v2"
RESNET_IMAGE_SIZE = 128
HUB_IMAGE_SIZE = 224  # what a user's photos are stored at, before the model has told its own size
MAX_DEPTHS = 3


class FeatureSettings(Section):
    """How a backbone's outputs become one vector per image. All clients must agree on these."""

    depths: Integer = Field(1, ge=1, le=MAX_DEPTHS)
    """How many of the backbone's last groups of blocks, or transformer layers, give features."""
    quadrants: bool = False
    """Whether the depths before the last are pooled over each quarter of the image."""
    flips: bool = False
    """Whether the features are averaged with those of the mirror image."""
    random_features: Integer = Field(0, ge=0, le=16_384)
    """Seeded random ReLU features to add. The upload grows with the square of the total."""


class PrivacySettings(Section):
    epsilon: Real | None = Field(None, ge=0.01, le=1000)
    """The ε of differential privacy for each client's upload. Unset: no noise."""
    delta: Real = Field(1e-5, ge=1e-15, le=0.01)
    """Its δ, which should be well below one over the number of samples."""


class HeadSettings(PrivacySettings, FeatureSettings):
    standardize: bool = False
    """Whether the server scales each feature to unit variance. Use it with more than one kind."""
    shrinkage: Real = Field(0.05, ge=1e-15, lt=1)  # any less is lost in float64's rounding
    """The share of the second moments that is replaced by their mean eigenvalue."""
    tune_shrinkage: bool = False
    """Whether `shrinkage` is chosen from hold-out statistics, which double the upload."""


Colour = tuple[float, float, float]


class BackboneDescription(Section):
    source: str
    """Where its weights came from, as `weights` spells it, or else "a local copy"."""
    digest: str | None
    """Their fingerprint. Random ones have none."""
    kind: Literal["resnet", "transformers", "timm"]
    architecture: dict[str, Any]
    """A ResNet's `model`, `stem` and `width`, a transformers config, or timm's arguments."""
    mean: Colour = (0.0, 0.0, 0.0)
    deviation: Colour = (1.0, 1.0, 1.0)
    image_size: int = Field(0, ge=16, le=1024, exclude_if=lambda value: not value)
    """A model of text has none."""
    max_tokens: int = Field(0, ge=1, exclude_if=lambda value: not value)
    """For a model of text, the most that it takes."""

    @property
    def is_text(self) -> bool:
        return bool(self.max_tokens)
