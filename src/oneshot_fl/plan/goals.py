"""What a run is for: figures, tables and claims, each with the runs that it needs."""

from collections import defaultdict
from collections.abc import Iterable, Set
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from oneshot_fl.papers import PAPER_TARGETS, shown_in
from oneshot_fl.plan.plan import Plan, Row
from oneshot_fl.plan.report_jobs import as_planned
from oneshot_fl.stages.job import Job


def study_and_seed(row: Row) -> tuple[str, Any]:
    return row.run.columns["study"], row.run.columns["seed"]


@dataclass(frozen=True, eq=False)
class Goal:
    kind: Literal["figure", "claim"]
    """A table counts as a figure."""
    name: str
    rows: list[Row]
    compares_seeds: bool = False
    obstacle: str | None = None
    """Why no budget can complete it with this config."""

    @cached_property
    def seeds(self) -> list[Any]:
        return list(dict.fromkeys(row.run.columns["seed"] for row in self.rows))

    def seeds_needed(self, least: int) -> int:
        """Seeds can only be dropped if every cell has the same ones, or a cell might go too."""
        seeds_of = defaultdict(set)
        for columns in (row.run.columns for row in self.rows):
            seeds_of[*(value for key, value in columns.items() if key != "seed")].add(
                columns["seed"]
            )
        if self.compares_seeds or any(len(own) < len(self.seeds) for own in seeds_of.values()):
            return len(self.seeds)
        return min(max(least, 2 if self.kind == "claim" else 1), len(self.seeds))


def pending_for(rows: Iterable[Row], finished: Set[Job], paid: Set[Job] = frozenset()) -> set[Job]:
    """The jobs that these runs still need, besides those in `paid`."""
    found: set[Job] = set()
    waiting = [row.job for row in rows if row.job]
    while waiting:
        job = waiting.pop()
        if job not in found and job not in paid and job not in finished:
            found.add(job)
            waiting += job.after
    return found


def missing_from(rows: Iterable[Row]) -> str | None:
    return next((f"{row.missing}." for row in rows if row.missing), None)


def figure_goals(plan: Plan) -> list[Goal]:
    """The papers' and the config's targets, and the own figure of each study that is no paper's."""
    goals = []
    for target, names in PAPER_TARGETS.items():
        if plan.studies.keys().isdisjoint(names):
            continue
        rows = []
        for study in (plan.studies[name] for name in names if name in plan.studies):
            shown = shown_in(target, [row.run.columns for row in study.rows])
            rows += [row for row, is_shown in zip(study.rows, shown, strict=True) if is_shown]
        obstacle = missing_from(rows) if rows else "This config has none of its cells."
        if absent := [name for name in names if name not in plan.studies]:
            obstacle = f"Study {absent[0]} is not in this run."
        goals.append(Goal("figure", target, rows, obstacle=obstacle))
    in_papers = {name for names in PAPER_TARGETS.values() for name in names}
    for name, declared in plan.config.targets.items():
        if declared.study in plan.studies:
            from oneshot_fl.report.declarations import runs_needed  # it loads pandas

            needed = runs_needed(name, declared, as_planned(plan, declared.study))
            rows = [plan.studies[declared.study].rows[run] for run in needed]
            goals.append(Goal("figure", name, rows, obstacle=missing_from(rows)))
    return goals + [
        Goal("figure", f"{name}/accuracy", study.rows, obstacle=missing_from(study.rows))
        for name, study in plan.studies.items()
        if name not in in_papers
    ]
