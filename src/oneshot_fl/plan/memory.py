"""Refuses jobs that cannot fit in memory, before any of them starts."""

import shutil
import subprocess
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import psutil
from rich.filesize import decimal

from oneshot_fl.errors import UserError
from oneshot_fl.plan.cluster import Cluster
from oneshot_fl.plan.groups import work_of
from oneshot_fl.stages.cost import Need, estimate
from oneshot_fl.stages.job import Job

_LIMIT_FILES = {"": ("", "memory.max"), "memory": ("memory", "memory.limit_in_bytes")}
"""By controller, the folder and the file that hold a control group's limit: version 2, then 1."""


def _cgroup_limits(root: Path) -> Iterator[int]:
    """Those of this process's group and of the groups above it, as Docker and Slurm set them."""
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controller, group = line.split(":", 2)
            if controller in _LIMIT_FILES:
                mount, name = _LIMIT_FILES[controller]
                for folder in (own := Path(group.lstrip("/")), *own.parents):
                    with suppress(OSError, ValueError):  # no limit is spelt `max`
                        yield int((root / "sys/fs/cgroup" / mount / folder / name).read_text())


def host_memory(root: Path = Path("/")) -> int:
    """The bytes that a process may use here, swap included."""
    return min([psutil.virtual_memory().total, *_cgroup_limits(root)]) + psutil.swap_memory().total


def gpu_memory() -> int | None:
    """The bytes of this machine's largest GPU, if it has one that tells."""
    if not shutil.which("nvidia-smi"):
        return None
    query = ["nvidia-smi", "--query-gpu=memory.total", "--format=csv,noheader,nounits"]
    listing = subprocess.run(query, capture_output=True, text=True, check=False)
    mebibytes = [int(line) for line in listing.stdout.splitlines() if line.strip().isdigit()]
    return max(mebibytes) * 2**20 if mebibytes else None


class Memory:
    """What one job can get: on this machine, or on a node of the cluster."""

    def __init__(self, device: str, cluster: Cluster | None) -> None:
        self.device, self.is_local = device, not cluster
        if cluster:
            self.host, self.gpu = cluster.max_memory_gb * 1e9, None
            self.limit = f"`max_memory_gb` in cluster.yaml is {cluster.max_memory_gb:g}"
        else:
            self.host, self.gpu = host_memory(), gpu_memory() if device == "cuda" else None
            self.limit = f"this machine has {decimal(round(self.host))}"

    def check(self, will_run: Iterable[Job], clients_per_job: int | None = None) -> None:
        """A federation's clients have one estimate, so it is made once for all."""
        first, siblings = dict[tuple[str, str, int], Job](), Counter[object]()
        for job in will_run:
            key = work_of(job)
            first.setdefault(key, job)
            siblings[key] += job.is_per_client
        for key, job in first.items():
            at_once = max(1, min(clients_per_job or 1, siblings[key]))
            self.check_needs(job, estimate(job, self.device).needs, at_once)

    def check_needs(self, job: Job, needs: Sequence[Need], at_once: int = 1) -> None:
        has_gpu = self.device == "cuda" and bool(job.gpu_load)
        on_gpu = [need for need in needs if need.on_device and has_gpu]
        self._refuse(job, [n for n in needs if n not in on_gpu], at_once, self.host, self.limit)
        if self.gpu:
            self._refuse(job, on_gpu, at_once, self.gpu, f"the GPU has {decimal(self.gpu)}")

    def _refuse(self, job: Job, needs: list[Need], at_once: int, has: float, limit: str) -> None:
        each = sum(need.bytes for need in needs)
        if each * at_once <= has:
            return
        largest = max(needs, key=lambda need: need.bytes)
        method = job.settings.role.method or job.settings.role.upload
        who, fix = f"A {job.rule} job" + f" of `{method}`" * bool(method), largest.fix
        if each <= has:
            each, fix = each * at_once, f"Lower `clients_per_job` to {int(has // each)}"
            who += f" for {at_once} clients at once"
        elsewhere = " To plan for a cluster, add --profile." * self.is_local
        raise UserError(
            f"{who} needs at least {decimal(round(each))} of memory, and {limit}. "
            f"Most of it is for {largest.what}. {fix}.{elsewhere}"
        )
