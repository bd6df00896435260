"""What the methods share that merge the clients' weights by their changes or their statistics.

This file holds their settings and sizes, which planning reads. The others import torch.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import Field

from oneshot_fl.config.base import Integer, Real, Section
from oneshot_fl.config.resolve import resolve_training
from oneshot_fl.config.root import Config
from oneshot_fl.config.run_settings import RunSettings
from oneshot_fl.errors import UserError
from oneshot_fl.methods.shared.costs import one_model
from oneshot_fl.models.sizes import Layer
from oneshot_fl.stages.cost import Need, Work, Workload

COUNT_BYTES = 8  # each upload has the client's number of samples


def _from_one_start(run: RunSettings, config: Config) -> RunSettings:
    if not run.model.same_init:
        raise UserError(
            f"`{run.role.method}` adds up the clients' changes to one start, but same_init is "
            "false. Set it to true, or unset it."
        )
    return resolve_training(run, config)


TASK_VECTORS: dict[str, Any] = {
    "gets": "models",
    "needs": ["one_architecture", "same_start"],
    "resolve": _from_one_start,
    "count": one_model,
}
"""The arguments of `register_method` for a merge of the clients' changes."""


class SumSettings(Section):
    scale: Real | None = Field(None, gt=0)
    """The multiple of the summed changes that is added to the start. Unset: one over the number of
    clients, which gives their mean."""


class FisherSettings(Section):
    backward_passes: Integer = Field(10, ge=1)
    """At most this many per batch measure the Fisher. With one per class it is exact, and with
    fewer it is an unbiased estimate."""


@dataclass(frozen=True)
class UploadSize:
    """What a client of a merge measures and sends."""

    load: Workload
    factored: Sequence[Layer] = ()
    """The layers that get the matrix of their inputs."""
    has_fisher: bool = False
    """Whether they get that of their outputs too, and all other weights a diagonal Fisher."""
    rank: int = 0
    other_bytes: int = 0
    alternative: str = ""
    """A setting that does without the largest matrix."""

    @property
    def sides(self) -> list[int]:
        outputs = [layer.outputs for layer in self.factored if self.has_fisher]
        return [layer.columns for layer in self.factored] + outputs

    @property
    def diagonal(self) -> int:
        in_matrices = sum(layer.columns * layer.outputs for layer in self.factored)
        return max(0, self.load.size.parameters - in_matrices) * self.has_fisher

    @property
    def bytes(self) -> int:
        values = (self.rank * d if self._is_cut(d) else d * (d + 1) // 2 for d in self.sides)
        return 4 * (sum(values) + self.diagonal) + COUNT_BYTES + self.other_bytes

    def _is_cut(self, side: int) -> bool:
        return 0 < 2 * self.rank <= side

    def _needs(self, size: float, whose: str, *keys: str) -> list[Need]:
        load = self.load
        if not load.layers:
            return []
        if self.factored:
            layer = max(self.factored, key=lambda each: each.columns)
            what = f"{whose} matrices: that of `{layer.name}` is {layer.columns:,} entries square"
        else:
            layer = max(load.layers, key=lambda each: each.inputs * each.outputs)
            what = f"{whose} statistics, of which `{layer.name}` has most"
        fix = load.lower(layer.grows_with, *keys) + f", or {self.alternative}" * bool(self.factored)
        return [Need(size, what, fix, on_device=True)]

    def work_of_measuring(self) -> Work:
        """The sums are in float64, and a batch adds to one at a time."""
        sums = 8 * (sum(d**2 for d in self.sides) + self.diagonal)
        largest = max(self.sides, default=0) ** 2
        needs = self._needs(sums + 4 * largest, "the client's")
        # Saving them copies them twice, and finding eigenvectors takes four more of the largest.
        held = 3 * sums + (32 if self.rank else 12) * largest
        return Work(cached_bytes=held, stored_bytes=self.bytes, needs=needs)

    def work_of_merging(self, products: float, unpacked: float, scored: float = 0) -> Work:
        """Each client's matrices multiply the weights `products` times.

        The server holds `unpacked` bytes besides the uploads, and predicts `scored` more images.
        """
        load, size = self.load, self.load.size
        clients = load.settings.uploading_clients
        multiply_adds = products * clients * size.parameters**1.5
        multiply_adds += size.multiply_adds * (load.test + scored)
        held = clients * self.bytes + unpacked
        needs = self._needs(held, "all the clients'", "clients")
        work = multiply_adds, products * clients, 256 * size.activations, 12 + 3 * clients, 1
        return Work(*work, kept_bytes=self.bytes, cached_bytes=2 * held, needs=needs)

    @property
    def square_bytes(self) -> int:
        """Of its matrices as a server multiplies by them."""
        return 4 * sum(self.rank * d if self._is_cut(d) else d**2 for d in self.sides)
