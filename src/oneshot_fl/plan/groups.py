"""Chooses the short jobs that share a submission, and so wait in a cluster's queue once.

A group holds siblings, such as a federation's clients, and steps that only follow each other, such
as FuseFL's stages. What needs one member needs them all, and what one waits for the next waits for
anyway. So a group adds no work to a target, and a failure holds up only what it would have.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from graphlib import TopologicalSorter

from oneshot_fl.stages.job import Job


@dataclass(frozen=True, eq=False)
class Task:
    """One job, or the clients that train at once."""

    jobs: list[Job]
    seconds: float
    gpus: list[str]


@dataclass(frozen=True, eq=False)
class Siblings:
    """Tasks that do the same work for different clients. Most jobs are their own only sibling."""

    tasks: list[Task]
    may_group: bool

    @property
    def jobs(self) -> list[Job]:
        return [job for task in self.tasks for job in task.jobs]


def work_of(job: Job) -> tuple[str, str, int]:
    """The same for jobs that do the same work for different clients, and so cost the same."""
    return job.rule, job.name.partition("/")[0], job.settings.role.stage


def plan_groups(work: list[Siblings], most_seconds: float) -> list[list[Task]]:
    """Each group lists its tasks in an order in which they can run."""
    pieces = (piece for chain in _chains(work) for piece in _cut(chain, most_seconds))
    return [group for piece in pieces for group in _without_idle_gpu(piece) if len(group) > 1]


def common_gpus(tasks: Iterable[Task]) -> list[str]:
    first, *others = [task.gpus for task in tasks if task.gpus] or [[]]
    return [gpu for gpu in first if all(gpu in gpus for gpus in others)]


def _chains(work: list[Siblings]) -> list[list[Siblings]]:
    """Runs of steps with no way in but the first, and no way out but the last."""
    home = {job: each for each in work for job in each.jobs}
    needs = {
        each: {home[earlier] for job in each.jobs for earlier in job.after if earlier in home}
        for each in work
    }
    order = list(TopologicalSorter(needs).static_order())
    before: dict[Siblings, set[Siblings]] = {}
    later = dict.fromkeys(order, 0)
    for each in order:
        before[each] = needs[each].union(*map(before.__getitem__, needs[each]))
        for earlier in before[each]:
            later[earlier] += 1

    def follows(each: Siblings, last: Siblings) -> bool:
        return len(before[each]) == len(before[last]) + 1 and later[last] == later[each] + 1

    by_last: dict[Siblings, list[Siblings]] = {}
    for each in (each for each in order if each.may_group):
        last = next((one for one in needs[each] if one in by_last and follows(each, one)), None)
        by_last[each] = [*(by_last.pop(last) if last else ()), each]
    return list(by_last.values())


def _cut(chain: list[Siblings], most_seconds: float) -> list[list[Task]]:
    def fits(tasks: list[Task]) -> bool:
        return (
            sum(task.seconds for task in tasks) <= most_seconds
            and len({task.jobs[0].threads for task in tasks}) == 1  # they can change the numbers
            and (bool(common_gpus(tasks)) or not any(task.gpus for task in tasks))
        )

    pieces: list[list[Task]] = [[]]
    for siblings in chain:
        if fits(pieces[-1] + siblings.tasks):
            pieces[-1] += siblings.tasks
        elif fits(siblings.tasks):
            pieces.append([*siblings.tasks])
        else:  # these pieces run side by side, so nothing before or after may join one
            pieces.append([])
            for task in siblings.tasks:
                if not fits([*pieces[-1], task]):
                    pieces.append([])
                pieces[-1].append(task)
            pieces.append([])
    return pieces


def _without_idle_gpu(tasks: list[Task]) -> Iterator[list[Task]]:
    """A step that needs no GPU holds one only between two that do."""
    on_gpu = [index for index, task in enumerate(tasks) if task.gpus]
    start, stop = (on_gpu[0], on_gpu[-1] + 1) if on_gpu else (0, 0)
    yield from (tasks[:start], tasks[start:stop], tasks[stop:])
