"""A prepared dataset and its split, as seen by a job that trains models."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from oneshot_fl.config.settings import ModelSettings, StepSettings
from oneshot_fl.data.images import Images
from oneshot_fl.data.seeds import Stream, generator
from oneshot_fl.models.build import build_model, empty_model
from oneshot_fl.storage.results import Result
from oneshot_fl.training.loop import Trainer


@dataclass(frozen=True)
class Federation:
    dataset: Result
    split: Result
    weights: Result | None
    settings: Mapping[str, Any]
    device: torch.device

    @property
    def clients(self) -> int:
        return len(self.split["class_counts"])

    @property
    def classes(self) -> int:
        return len(self.dataset.info["classes"])

    @property
    def image_size(self) -> int:
        return self.dataset["train_images"].shape[1]

    def _images(self, part: str, chosen: np.ndarray | slice) -> Images:
        pixels, labels = self.dataset[f"{part}_images"], self.dataset[f"{part}_labels"]
        return Images(pixels[chosen], labels[chosen], self.settings["normalize"], self.device)

    def training_set(self, client: int) -> Images:
        return self._images("train", (self.split["owners"] == client) & (self.split["held"] == 0))

    def holdout(self, client: int | None = None) -> Images:
        """One client's hold-out or, by default, all of them in the dataset's order."""
        chosen = self.split["held"] == 1
        if client is not None:
            chosen &= self.split["owners"] == client
        return self._images("train", chosen)

    def test_set(self) -> Images:
        return self._images("test", slice(None))

    def batch_order(self, client: int, epoch: int) -> np.random.Generator:
        return generator(self.settings["seed"], Stream.BATCHES, client, epoch)

    def trainer(self, client: int = 0, *, live_taps: bool = True) -> Trainer:
        """A trainer that holds this client's starting model."""
        settings = ModelSettings.pick(self.settings)
        draw = generator(
            self.settings["seed"], Stream.INITIAL_WEIGHTS, 0 if settings.same_init else client
        )
        pretrained = None
        if self.weights is not None:
            pretrained = {name: torch.from_numpy(self.weights[name]) for name in self.weights.names}
        model = build_model(settings, self.classes, self.image_size, draw, pretrained)
        return Trainer(model, StepSettings.pick(self.settings), self.device, live_taps=live_taps)

    def model_bytes(self) -> int:
        """What sending one model costs: its parameters and statistics, in fp32."""
        model = empty_model(ModelSettings.pick(self.settings), self.classes, self.image_size)
        return sum(v.nbytes for v in model.state_dict().values() if v.is_floating_point())
