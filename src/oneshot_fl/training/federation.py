"""A prepared dataset and its split, as seen by a job that trains models."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from oneshot_fl.config.run_settings import RunSettings
from oneshot_fl.config.settings import ModelSettings
from oneshot_fl.data.images import Images
from oneshot_fl.data.partition import VALIDATING, uploading
from oneshot_fl.data.seeds import Stream, generator
from oneshot_fl.data.stamps import draw_stamps, stamped
from oneshot_fl.data.texts import Texts
from oneshot_fl.errors import UserError
from oneshot_fl.models.architectures import InputShape, client_model, shape_of, side_of
from oneshot_fl.models.build import load_weights, model_to_load, starting_model
from oneshot_fl.models.finetuning import merged, restored
from oneshot_fl.models.live_taps import full_weights
from oneshot_fl.models.networks import Network, measured_size
from oneshot_fl.store.results import Arrays, Result
from oneshot_fl.training.exchange import Outcome
from oneshot_fl.training.loop import Trainer, classified


@dataclass(frozen=True)
class Federation:
    """The clients' samples, and their starting models."""

    dataset: Result
    split: Result
    weights: Result | None
    settings: RunSettings
    """The run's settings, as in `settings.training.lr` or `settings["lr"]`."""
    device: torch.device

    def __post_init__(self) -> None:
        object.__setattr__(self, "settings", RunSettings(self.settings))  # a plain dict will do

    @property
    def clients(self) -> int:
        """The number of clients."""
        return len(self.split["class_counts"])

    @property
    def uploading(self) -> list[int]:
        """The numbers of the clients that are not among the `absent_clients`."""
        return uploading(self.settings.changed(clients=self.clients))

    @property
    def classes(self) -> int:
        """The number of classes."""
        return len(self.dataset.info["classes"])

    @property
    def outputs(self) -> int:
        """Of each model: one per class, and then any that the method adds."""
        return self.classes + self.settings.role.extra_outputs

    @property
    def image_size(self) -> int:
        """The side of the images, in pixels. Vectors have none."""
        return side_of(self.input_shape)

    @property
    def input_shape(self) -> InputShape:
        """Of one sample: (3, side, side) for an image, (features,) for a vector, and (tokens,) for
        an average text."""
        if tokens := self.dataset.info.get("mean_tokens"):
            return (tokens,)
        stored = self.dataset["train_images"].shape
        return stored[1:] if len(stored) == 2 else shape_of(stored[1])

    @property
    def channels(self) -> int:
        """One if all the images are grey, although each is stored with three."""
        images = self.dataset["train_images"]
        is_grey = all((image == image[..., :1]).all() for image in images)
        return 1 if is_grey and not self.settings.split.spurious_clients else 3

    def _training_images(self, chosen: np.ndarray) -> Images:
        pixels, labels = self.dataset["train_images"][chosen], self.dataset["train_labels"][chosen]
        biased = self.split["owners"][chosen] < self.settings.split.spurious_clients
        if biased.any():
            draw = generator(self.settings.split.seed, "stamps")
            stamps = draw_stamps(len(chosen), self.image_size, draw)[chosen]
            pixels[biased] = stamped(pixels[biased], labels[biased], stamps[biased])
        return self._on_device(pixels, labels)

    def _on_device(self, inputs: np.ndarray, labels: np.ndarray) -> Images:
        kind = Texts if self.settings.role.tokenizer else Images
        return kind(inputs, labels, self.settings.training.normalize, self.device)

    def training_set(self, client: int) -> Images:
        """A client's images, without its hold-out."""
        return self._training_images((self.split["owners"] == client) & (self.split["held"] == 0))

    def holdout(self, client: int | None = None) -> Images:
        """One client's hold-out or, by default, those of all who upload, in the dataset's order."""
        own = np.isin(self.split["owners"], self.uploading if client is None else client)
        return self._training_images(own & (self.split["held"] == 1))

    def pooled_sample(self, size: int | None) -> Images:
        """Up to `size` of everyone's images, for analysis. No federated method may use them."""
        samples = len(self.split["owners"])
        ranks = generator(self.settings.split.seed, "pooled sample").permutation(samples)
        chosen = (ranks < (size or samples)) & (self.split["held"] != VALIDATING)
        return self._training_images(chosen)

    def test_set(self) -> Images:
        """For scoring only. Nothing may be chosen by it."""
        if (scored := self.split["held"] == VALIDATING).any():
            return self._training_images(scored)
        return self._on_device(self.dataset["test_images"], self.dataset["test_labels"])

    def batch_order(self, client: int, epoch: int) -> np.random.Generator:
        """The generator that shuffles and augments one epoch of a client."""
        return generator(self.settings.split.seed, Stream.BATCHES, client, epoch)

    def model_settings(self, client: int | None = None) -> ModelSettings:
        """Those of a client's model or, by default, of the server's."""
        model = client_model(self.settings.model.model, client)
        return self.settings.model.model_copy(update={"model": model})

    def starting_model(self, client: int | None) -> Network:
        """A client's model or, for None, the server's, at its starting weights."""
        settings, seed = self.model_settings(client), self.settings.split.seed
        if client is None:
            draw = generator(seed, "server weights")
        else:
            draw = generator(seed, Stream.INITIAL_WEIGHTS, 0 if settings.same_init else client)
        side = self.settings.data.image_size
        model = starting_model(settings, self.outputs, self.input_shape, draw, self.weights, side)
        return merged(model) if client is None else model

    def stored_model(self, client: int, stored: Arrays) -> Network:
        """A client's model as a plain network, from the tensors that it stored."""
        if (settings := self.model_settings(client)).builds_on_weights:
            return restored(self.starting_model(client), stored)
        return load_weights(model_to_load(settings, self.outputs, self.input_shape), stored)

    def shared_start(self) -> Network:
        """The plain network that every client started from."""
        if not self.settings.model.same_init:
            raise UserError(
                "The method needs the weights that all clients started from, but each drew its "
                'own. Set `same_init: true`, or register the method with `needs=["same_start"]`.'
            )
        return merged(self.starting_model(0))

    def beyond_backbone(self, weights: Arrays) -> dict[str, np.ndarray]:
        """A server's model, less the pre-trained tensors that it left as they were."""
        start = self.starting_model(None).state_dict()
        return {
            name: value
            for name, value in weights.items()
            if name.startswith("fc.") or not np.array_equal(value, start.get(name, ()))
        }

    def trainer(self, client: int = 0, *, live_taps: bool = True) -> Trainer:
        """A trainer that holds this client's starting model."""
        model, step = self.starting_model(client), self.settings.training
        return Trainer(model, step, self.device, live_taps=live_taps)

    def outcome(self, model: Network, upload_bytes: int, **rest: Any) -> Outcome:
        """Score and store a model of the run's architecture, such as a trainer's.

        `rest` goes on to `Outcome`, as in `federation.outcome(model, sent, rounds=2)`.
        """
        return Outcome.of(
            *classified(model.eval(), self.test_set(), self.settings.training.precision, "lr"),
            upload_bytes,
            weights={name: value.numpy() for name, value in full_weights(model).items()},
            size=measured_size(self.starting_model(None), self.input_shape),
            **rest,
        )

    def model_bytes(self, client: int | None = None) -> int:
        """What sending one model costs: the parameters and statistics that train, in fp32."""
        if (settings := self.model_settings(client)).builds_on_weights:
            model = self.starting_model(client or 0)
        else:
            model = model_to_load(settings, self.outputs, self.input_shape)
        frozen = {name for name, value in model.named_parameters() if not value.requires_grad}
        sent = (value for name, value in model.trained_state().items() if name not in frozen)
        return sum(value.nbytes for value in sent if value.is_floating_point())
