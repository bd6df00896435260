"""Chooses the runs that complete the most figures and claims within a number of GPU-hours."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from functools import cache
from typing import Any

from oneshot_fl.errors import UserError
from oneshot_fl.plan.goals import Goal, pending_for, study_and_seed
from oneshot_fl.plan.knapsack import Knapsack, Part, StudySeed
from oneshot_fl.plan.plan import Plan, Row
from oneshot_fl.stages.job import Job


@dataclass(frozen=True)
class Choice:
    rows: list[Row]
    complete: dict[Goal, list[Any]]
    """With the seeds that each has."""
    jobs: set[Job]
    """Those that still have to run."""
    is_proven_best: bool


class Budget:
    def __init__(
        self,
        plan: Plan,
        goals: list[Goal],
        seconds: Callable[[Job], int],
        least_seeds: int,
        promised: Collection[Row] = (),
    ) -> None:
        """Every choice keeps the finished runs, and those `promised` by an earlier choice."""
        self._rows = [row for study in plan.studies.values() for row in study.rows if row.job]
        self._goals = [goal for goal in goals if not goal.obstacle]
        self._seconds = cache(seconds)
        self._finished, self._least_seeds = plan.finished, least_seeds
        self._owed = pending_for(promised, plan.finished)
        self._places: dict[Job, list[StudySeed]] = defaultdict(list)
        """For each run that stays, the studies and seeds under which it can be shown."""
        promised_jobs = {row.job for row in promised}
        for row in self._rows:
            if row.job and (row.job in plan.finished or row.job in promised_jobs):
                self._places[row.job].append(study_and_seed(row))
        self._knapsack = self._as_knapsack()

    def cost(self, jobs: Iterable[Job]) -> int:
        return sum(map(self._seconds, jobs))

    def choose(self, hours: float) -> Choice:
        if (left := math.floor(hours * 3600 + 1e-6) - self.cost(self._owed)) < 0:
            raise UserError(
                f"The config's `choice` still needs {self.cost(self._owed) / 3600:,.2f} GPU-hours. "
                "Give a larger budget, or leave out the file that holds the choice."
            )
        solution = self._knapsack.solve(left)
        goals = [self._goals[number] for number in solution.goals]
        needed = [row for goal in goals for row in goal.rows]
        needed = [row for row in needed if study_and_seed(row) in solution.seeds]
        seeds = set(map(study_and_seed, needed))
        for places in self._places.values():
            if seeds.isdisjoint(places):
                seeds.add(next(key for key in places if key in solution.seeds))
        bought = {*self._places, *(row.job for row in needed)}
        rows = [row for row in self._rows if row.job in bought and study_and_seed(row) in seeds]
        complete = {}
        for goal in goals:
            lacking = {seed for _, seed in set(map(study_and_seed, goal.rows)) - seeds}
            complete[goal] = [seed for seed in goal.seeds if seed not in lacking]
        return Choice(rows, complete, pending_for(rows, self._finished), solution.is_proven_best)

    def further_cost(self, goal: Goal, choice: Choice) -> int:
        """What a goal's own cells would add, with the chosen seeds of its studies or the fewest."""
        has = set(map(study_and_seed, goal.rows)) & set(map(study_and_seed, choice.rows))
        chosen = {seed for _, seed in has}
        seeds = sorted(goal.seeds, key=lambda seed: seed not in chosen)
        seeds = seeds[: max(len(chosen), goal.seeds_needed(self._least_seeds))]
        rows = (row for row in goal.rows if row.run.columns["seed"] in seeds)
        return self.cost(pending_for(rows, self._finished, choice.jobs))

    def _as_knapsack(self) -> Knapsack:
        parts: dict[Part, list[Row]] = defaultdict(list)
        for number, goal in enumerate(self._goals):
            for row in goal.rows:
                parts[number, *study_and_seed(row)].append(row)
        users = defaultdict(list)
        for part, rows in parts.items():
            for job in pending_for(rows, self._finished, self._owed):
                users[job].append(part)
        costs: dict[frozenset[Part], int] = defaultdict(int)
        for job in sorted(users, key=lambda job: (job.rule, job.name)):  # ties fall alike each time
            if seconds := self._seconds(job):
                costs[frozenset(users[job])] += seconds
        return Knapsack(
            list(dict.fromkeys(map(study_and_seed, self._rows))),
            [goal.seeds_needed(self._least_seeds) for goal in self._goals],
            list(parts),
            dict(costs),
            list(dict.fromkeys(map(frozenset, self._places.values()))),
        )
