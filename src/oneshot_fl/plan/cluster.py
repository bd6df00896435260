"""A Snakemake profile with its cluster.yaml, and the Slurm resources that follow from it."""

import argparse
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import platformdirs
from pydantic import Field, ValidationError

from oneshot_fl.config.base import Real, Section, explain, suggest
from oneshot_fl.config.load import read_yaml
from oneshot_fl.errors import UserError
from oneshot_fl.training.machine import BF16_CAPABILITY

EXECUTOR = "oneshot-slurm"


class Cluster(Section):
    account: str | None = None
    cpu_partition: str | None = None
    gpu_partition: str | None = None
    select_by: Literal["partition", "gres", "constraint"] = "partition"
    gpus: dict[str, Real] = Field(min_length=1)
    heavy: list[str] = Field(min_length=1)
    light: list[str] = Field(min_length=1)
    gres: str | None = None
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

    def placement(self, gpus: list[str], rotation: int) -> dict[str, Any]:
        """The plugin's resources for a job that takes any one of `gpus`, or none."""
        resources: dict[str, Any] = {
            "slurm_account": self.account,
            "slurm_partition": self.gpu_partition if gpus else self.cpu_partition,
            "gres": self.gres,
        }
        if not gpus:
            return resources
        if self.select_by == "partition":
            return resources | {"slurm_partition": ",".join(gpus)}
        if self.select_by == "constraint":
            return resources | {"constraint": "|".join(gpus)}
        return resources | {"gpu_model": gpus[rotation % len(gpus)]}  # Slurm takes one type per job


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
    if re.search(r"(^|[,\s])gpu\b", cluster.gres or ""):
        raise UserError(
            f"In {path}, `gres` would give every job a GPU. Leave the GPU out of it, and set "
            "`select_by: gres` to ask for GPUs by their type."
        )
    return cluster


@dataclass(frozen=True)
class Profile:
    folder: Path
    cluster: Cluster
    flags: dict[str, Any]
    """Snakemake's own, from the profile's config.yaml."""


def _profile_folder(name: Path) -> Path | None:
    """`name` is a folder, a file in one, or the name of either where Snakemake keeps profiles."""
    homes = [
        Path(),
        platformdirs.user_config_path("snakemake"),
        platformdirs.site_config_path("snakemake"),
    ]
    for path in (home / name.expanduser() for home in homes):
        if path.exists():
            return path if path.is_dir() else path.parent
    return None


def _check_executor(folder: Path) -> None:
    """Snakemake's own Slurm executor would run, but lose work at each time limit and refusal."""
    for file in (*folder.glob("config*.yaml"), *folder.glob("profile*.yaml")):
        if re.search(rb"^executor: *['\"]?slurm(?![\w-])", file.read_bytes(), re.MULTILINE):
            raise UserError(f"In {file}, change `executor: slurm` to `executor: {EXECUTOR}`.")


def load_profile(name: Path) -> Profile:
    folder = _profile_folder(name)
    if not (folder and (folder / "cluster.yaml").is_file()):
        raise UserError(
            f"--profile names {name}, which is not a folder with a cluster.yaml. "
            "`oneshot-fl init` writes one, profiles/slurm."
        )
    _check_executor(folder)
    flags = folder / "config.yaml"
    cluster = load_cluster(folder / "cluster.yaml")
    return Profile(folder, cluster, read_yaml(flags) if flags.exists() else {})


def cluster_of_run(words: list[str] | None = None) -> Cluster | None:
    """The cluster.yaml of the profile on Snakemake's command line, which it tells no workflow."""
    parser = argparse.ArgumentParser(add_help=False)
    parser.add_argument("--profile", action="append")
    parser.add_argument("--executor", "-e")
    parser.add_argument("--directory", "-d")
    given = parser.parse_known_args(words)[0]
    if given.executor == "slurm":
        raise UserError(f"Change `--executor slurm` to `--executor {EXECUTOR}`.")
    cluster = None
    for name in given.profile or [os.getenv("SNAKEMAKE_PROFILE")]:
        if not name or name == "none":
            continue
        if not (folder := _profile_folder(Path(name))):
            if given.directory:  # Snakemake has left the folder in which it found the profile
                raise UserError(f"With --directory, give --profile {name} as an absolute path.")
            continue
        if not given.executor:
            _check_executor(folder)
        if (folder / "cluster.yaml").exists():
            cluster = load_cluster(folder / "cluster.yaml")
    return cluster
