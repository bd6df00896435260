"""Chooses how many of a federation's clients share a job, and how many of those train at once.

Clients with small steps get one job for the whole federation. Their sizes are known only once it
runs, so the job itself starts the largest first, and the next whenever one ends.
"""

import math
from dataclasses import dataclass

from oneshot_fl.plan.cluster import Cluster
from oneshot_fl.plan.memory import host_memory
from oneshot_fl.stages.cost import PROCESS_BYTES, Cost
from oneshot_fl.stages.job import Job
from oneshot_fl.training.machine import MOST_STREAMS


@dataclass(frozen=True)
class Packing:
    per_job: int = 1
    at_once: int = 1
    gpu_bytes: float = 0
    """Of each client, if the job is to start no more than fit in its GPU."""
    fills_gpu: bool = False


def gains_from_sharing(job: Job, cost: Cost) -> bool:
    return job.is_per_client and job.stage.long and cost.leaves_gpu_idle


def packing_of(jobs: list[Job], cost: Cost, chosen: int | None, cluster: Cluster | None) -> Packing:
    """`jobs` do the same work for different clients, and `chosen` is `clients_per_job`."""
    if not jobs[0].is_per_client or chosen == 1:
        return Packing()
    if not gains_from_sharing(jobs[0], cost):
        return Packing(chosen or 1, chosen or 1)
    # The time limit must hold even if sharing gains nothing.
    in_time = int(3600 * cluster.max_hours / cost.seconds) if cluster else len(jobs)
    per_job = math.ceil(len(jobs) / math.ceil(len(jobs) / max(in_time, chosen or 1)))
    if chosen:
        return Packing(per_job, chosen, fills_gpu=True)
    host = cluster.max_memory_gb * 1e9 if cluster else host_memory() / 2  # other jobs run here too
    in_memory = int((host - PROCESS_BYTES) / (cost.memory_bytes - PROCESS_BYTES))
    at_once = min(per_job, MOST_STREAMS, in_memory)
    return Packing(per_job, at_once, cost.gpu_bytes, fills_gpu=True) if at_once > 1 else Packing()
