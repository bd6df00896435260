"""The GPU speeds that `oneshot-fl doctor` measured, and what they mean for a job's time."""

import json
import socket
import time
from pathlib import Path
from typing import Annotated

import platformdirs
from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from oneshot_fl.errors import UserError
from oneshot_fl.models.sizes import FORWARD_AND_BACK, Shape, model_size
from oneshot_fl.plan.cluster import Profile
from oneshot_fl.plan.packs import gains_from_sharing
from oneshot_fl.stages.cost import GPU_FLOPS, GPU_SECONDS_PER_LAYER, GPU_STEP_SECONDS, Cost
from oneshot_fl.stages.job import Job
from oneshot_fl.store.files import write_text

EAGER, ALONE, TOGETHER, LARGE = "eager", "graphed client", "clients together", "large batch"
_MEASURED_TOGETHER = 4
# What the estimates expect of those paths, in images per second.
_SMALL_MODEL = model_size(Shape("resnet18", "imagenet", 64, 32, 10))
_LARGE_MODEL = model_size(Shape("resnet18", "cifar", 64, 32, 10))
EXPECTED_SMALL = 16 / (GPU_STEP_SECONDS + GPU_SECONDS_PER_LAYER * _SMALL_MODEL.layers)
EXPECTED_LARGE = GPU_FLOPS / (2 * FORWARD_AND_BACK * _LARGE_MODEL.multiply_adds)


class Measurement(BaseModel):
    gpu: str
    images_per_second: dict[str, dict[str, Annotated[float, Field(gt=0, allow_inf_nan=False)]]]
    """By precision and path."""
    date: str = Field(default_factory=lambda: time.strftime("%Y-%m-%d"))


_FILE = TypeAdapter(dict[str, dict[str, Measurement]])


def speeds_file() -> Path:
    """Outside any `results_dir`, since a GPU is as fast for one config as for another."""
    return platformdirs.user_cache_path("oneshot-fl") / "speeds.json"


def _place(profile: Profile | None) -> str:
    return str(profile.folder.resolve()) if profile else socket.gethostname()


def _read() -> dict[str, dict[str, Measurement]]:
    try:
        return _FILE.validate_json(speeds_file().read_bytes())
    except FileNotFoundError:
        return {}
    except (OSError, ValidationError):
        raise UserError(
            f"{speeds_file()} cannot be read. Delete it, and run `oneshot-fl doctor` again."
        ) from None


def store_speeds(profile: Profile | None, measured: dict[str, Measurement]) -> None:
    """`measured` is by the GPU's name in the profile."""
    places = _read()
    places.setdefault(_place(profile), {}).update(measured)
    write_text(speeds_file(), json.dumps(_FILE.dump_python(places), indent=1))


class Speeds:
    """Those of this machine, or of a profile's GPUs."""

    def __init__(self, profile: Profile | None = None, clients_per_job: int | None = None) -> None:
        places = _read()
        self._cluster, self._clients_per_job = profile and profile.cluster, clients_per_job
        self._measured = places.pop(_place(profile), {})
        if profile:
            in_use = profile.cluster.gpus_in_use()
            self._measured = {
                name: self._measured[name] for name in in_use if name in self._measured
            }
        self._profiles = [place for place in places if Path(place).is_absolute()]

    def seconds(self, job: Job, cost: Cost) -> float:
        """On the slowest measured GPU that the job may land on."""
        if not (self._measured and job.gpu_load):
            return cost.seconds
        precision = job.precision
        names = self._cluster.gpus_for(job.gpu_load, precision) if self._cluster else self._measured
        arithmetic, launches = cost.gpu_limits
        times = []
        for measured in (self._measured[name] for name in names if name in self._measured):
            rates = measured.images_per_second.get(precision, {})
            times.append(
                max(
                    arithmetic * EXPECTED_LARGE / rates.get(LARGE, EXPECTED_LARGE),
                    launches * EXPECTED_SMALL / self._small_rate(job, cost, rates),
                )
            )
        return cost.seconds - max(cost.gpu_limits) + max(times) if times else cost.seconds

    def _small_rate(self, job: Job, cost: Cost, rates: dict[str, float]) -> float:
        if not cost.is_graphed:  # such steps wait for the host, which a pack shares
            return rates.get(EAGER, EXPECTED_SMALL)
        alone = rates.get(ALONE, EXPECTED_SMALL)
        at_once = self._clients_per_job or (
            job.settings.split.clients if gains_from_sharing(job, cost) else 1
        )
        if at_once == 1 or not job.is_per_client:
            return alone
        share = min(at_once / _MEASURED_TOGETHER, 1)
        return max(alone, share * rates.get(TOGETHER, 0))

    def basis(self, otherwise: str) -> str:
        if not self._measured:
            hint = "`oneshot-fl doctor` measures your GPUs"
            if self._profiles and not self._cluster:
                hint = f"`--profile {self._profiles[-1]}` uses the speeds measured there"
            return f"{otherwise} {hint}."
        gpus = ", ".join(f"{each.gpu} ({each.date})" for each in self._measured.values())
        return (
            f"from the speeds that `oneshot-fl doctor` measured on {gpus}, taking the slowest "
            f"that a job may land on. What it did not measure is {otherwise}"
        )
