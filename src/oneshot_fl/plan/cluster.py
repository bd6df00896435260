"""A profile's cluster.yaml, and the Slurm resources that follow from it."""

from pathlib import Path
from typing import Any, Literal

from pydantic import Field, ValidationError

from oneshot_fl.config.base import Real, Section, explain, suggest
from oneshot_fl.config.load import read_yaml
from oneshot_fl.errors import UserError
from oneshot_fl.training.machine import BF16_CAPABILITY

WARNING_SECONDS = 60


class Cluster(Section):
    account: str | None = None
    cpu_partition: str | None = None
    gpu_partition: str | None = None
    select_by: Literal["partition", "gres", "constraint"] = "partition"
    gpus: dict[str, Real] = Field(min_length=1)
    heavy: list[str] = Field(min_length=1)
    light: list[str] = Field(min_length=1)
    max_hours: Real = Field(24, gt=0)
    max_memory_gb: Real = Field(120, gt=0)
    group_minutes: Real = Field(30, ge=0)

    def gpus_in_use(self) -> dict[str, float]:
        return {name: self.gpus[name] for name in (*self.heavy, *self.light)}

    def gpus_for(self, load: Literal["heavy", "light"], precision: str) -> dict[str, float]:
        """The GPUs that a job may land on, with their compute capability."""
        least = 0 if precision == "fp32" else BF16_CAPABILITY
        gpus = {name: self.gpus[name] for name in getattr(self, load) if self.gpus[name] >= least}
        if not gpus:
            raise UserError(
                f"precision is {precision}, but no GPU under `{load}` in cluster.yaml has it. "
                "List an A100 or newer there, or use `precision: fp32`."
            )
        return gpus

    def check_memory(self, needed_mb: float) -> None:
        if needed_mb > self.max_memory_gb * 1000:
            raise UserError(
                f"A job needs about {needed_mb / 1000:.0f} GB of memory, but `max_memory_gb` in "
                f"cluster.yaml is {self.max_memory_gb:g}. Raise that, or lower `clients_per_job`."
            )

    def placement(self, gpus: list[str], turn: int) -> dict[str, Any]:
        """The plugin's resources for a job that takes any one of `gpus`, or none."""
        resources: dict[str, Any] = {
            "slurm_account": self.account,
            "slurm_partition": self.gpu_partition if gpus else self.cpu_partition,
        }
        if not gpus:
            return resources
        resources["slurm_extra"] = f"--signal=USR1@{WARNING_SECONDS}"
        if self.select_by == "partition":
            return resources | {"slurm_partition": ",".join(gpus)}
        if self.select_by == "constraint":
            return resources | {"constraint": "|".join(gpus)}
        return resources | {"gpu_model": gpus[turn % len(gpus)]}  # Slurm takes one type per job


def load_cluster(path: Path) -> Cluster:
    try:
        cluster = Cluster(**read_yaml(path))
    except ValidationError as error:
        raise UserError(f"In {path}, {explain(error, '', Cluster.model_fields)}") from None
    for name in (*cluster.heavy, *cluster.light):
        if name not in cluster.gpus:
            raise UserError(
                f"In {path}, {name!r} is not under `gpus`. {suggest(name, cluster.gpus)}"
            )
    return cluster
