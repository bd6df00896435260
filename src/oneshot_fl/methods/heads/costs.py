"""The sizes that the heads' jobs cost by."""

from oneshot_fl.config.heads import MAX_DEPTHS, FeatureSettings
from oneshot_fl.models.sizes import Shape, Size, classifier_size, model_size
from oneshot_fl.stages.cost import HUB_BACKBONE, HUB_FEATURES, Need, Workload
from oneshot_fl.stages.job import Job


class HeadWorkload(Workload):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.backbone: Size = self.size if self.tokens else HUB_BACKBONE
        self.widths = [HUB_FEATURES] * MAX_DEPTHS
        if self.features:
            self.widths = [self.features]
        elif "model" in job.settings:
            shape = Shape.of(job.settings, classes=1)
            self.backbone = model_size(shape)
            self.widths = [classifier_size(shape).parameters >> d for d in range(MAX_DEPTHS)]
        self.feature_bytes = (
            4 * (self.widths[0] + 5 * sum(self.widths[1:])) * (self.train + self.test)
        )

    def length(self, settings: FeatureSettings) -> int:
        earlier = sum(self.widths[1 : settings.depths]) * (4 if settings.quadrants else 1)
        return self.widths[0] + earlier + settings.random_features

    def memory_bytes(self, features: int) -> float:
        return 1e9 + 2 * self.feature_bytes + 40 * features**2 + 32 * features * 4096

    @property
    def knows_backbone(self) -> bool:
        """A Hub model's widths are a guess until it is fetched."""
        return bool(self.features) or "model" in self.job.settings

    def all_features(self) -> list[Need]:
        what = f"the features of {self.train + self.test:,} images, and their copy for saving"
        need = Need(2 * self.feature_bytes, what, "Set a lower `train_size`")
        return [need] * (self.is_counted and self.knows_backbone)

    def moments(self, settings: FeatureSettings) -> list[Need]:
        side = self.length(settings) if self.knows_backbone else settings.random_features
        what = f"the {side:,} × {side:,} products of features"
        keys = ["random_features"] * bool(settings.random_features)
        keys += ["depths"] * (settings.depths > 1)
        fix = f"Lower the head's `{'` or `'.join(keys)}`" if keys else "Use fewer features"
        return [Need(12 * side**2, what, fix)]
