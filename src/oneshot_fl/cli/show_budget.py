"""`oneshot-fl plan --budget`."""

import math
import shlex
from collections import Counter
from pathlib import Path

from rich.console import Console

from oneshot_fl.cli.show_plan import check_fits, hours, plain_console, table_of
from oneshot_fl.config.root import Config
from oneshot_fl.data.messages import Progress, track
from oneshot_fl.errors import UserError
from oneshot_fl.plan.budget import Budget, Choice
from oneshot_fl.plan.claim_goals import ClaimGoals, claims_of
from oneshot_fl.plan.cluster import Profile
from oneshot_fl.plan.forecast import Forecast
from oneshot_fl.plan.goals import Goal, figure_goals
from oneshot_fl.plan.overlay import overlay_text, write_overlay
from oneshot_fl.plan.plan import Plan, Row
from oneshot_fl.plan.speeds import Speeds


def _whole_plan(config: Config) -> tuple[Plan, list[Row]]:
    """The plan without an earlier choice, and the runs that the choice had."""
    plan = Plan(config.model_copy(update={"choice": None}))
    earlier = Plan(config).studies.values() if config.choice is not None else ()
    chosen = {(*row.run.columns.values(),) for study in earlier for row in study.rows if row.job}
    rows = (row for study in plan.studies.values() for row in study.rows)
    return plan, [row for row in rows if (*row.run.columns.values(),) in chosen]


def show_budget(
    config: Config,
    shipped: Config,
    profile: Profile | None,
    budget_hours: float,
    *,
    least_seeds: int,
    out: Path,
    replace: bool,
) -> None:
    if not 0 <= budget_hours < math.inf:
        raise UserError(f"--budget is {budget_hours:g}. Give GPU-hours, as in `--budget 100`.")
    plan, promised = _whole_plan(config)
    forecast = Forecast(plan.reused(), "cuda", Speeds(profile, config.clients_per_job))
    finder = ClaimGoals(plan)
    goals = [finder.checked(goal) for goal in figure_goals(plan)]
    claims = track(claims_of(plan), "Finding each claim's runs")
    goals += map(finder.of, claims)
    budget = Budget(plan, goals, forecast.gpu_seconds, least_seeds, promised)
    with Progress("Choosing"):
        choice = budget.choose(budget_hours)

    console = plain_console()
    _show_goals(console, goals, budget, choice)
    _show_studies(console, plan, choice)
    possible, complete = (Counter(goal.kind for goal in some) for some in (goals, choice.complete))
    summary = (
        f"\nChosen: {hours(budget.cost(choice.jobs))} of {budget_hours:g} GPU-hours, in "
        f"{len(choice.jobs):,} jobs. They complete {complete['figure']} of {possible['figure']} "
        f"figures and tables, and {complete['claim']} of {possible['claim']} claims.\n"
        f"GPU-hours: {forecast.basis}"
    )
    if not choice.is_proven_best:
        summary += "\nThe solver reached its time limit, so a better choice may exist."
    console.print(summary, soft_wrap=True)
    if not choice.complete:
        raise UserError(
            "Nothing can be completed within this budget, so no file was written. "
            "Raise --budget, lower --seeds, or vary fewer values."
        )
    if profile:
        check_fits(plan, choice.jobs, profile)
    write_overlay(out, overlay_text(plan, choice.rows, shipped, budget_hours), replace=replace)
    where = ["--profile", str(profile.folder)] if profile else ["--cores", "all"]
    command = shlex.join(["oneshot-fl", "run", *where, "--configfile", str(out)])
    console.print(f"Wrote {out}. Run it with: {command}", soft_wrap=True)


def _show_goals(console: Console, goals: list[Goal], budget: Budget, choice: Choice) -> None:
    complete, left_out = table_of("Complete", "Seeds"), table_of("Left out", "Further GPU-hours")
    for goal, seeds in choice.complete.items():
        complete.add_row(goal.name, f"{len(seeds)} of {len(goal.seeds)}")
    open_goals = [goal for goal in goals if goal not in choice.complete]
    costs = {goal: budget.further_cost(goal, choice) for goal in open_goals if not goal.obstacle}
    for goal in sorted(costs, key=costs.__getitem__):
        left_out.add_row(goal.name, hours(costs[goal]))
    for table in (complete, left_out):
        if table.row_count:
            console.print(table, "")
    if impossible := [f"  {goal.name} ({goal.obstacle})" for goal in open_goals if goal.obstacle]:
        console.print("\n".join(["No budget completes these:", *impossible, ""]), soft_wrap=True)


def _show_studies(console: Console, plan: Plan, choice: Choice) -> None:
    table = table_of("Study", "Runs chosen", "Runs left out", "Seeds")
    for name, study in plan.studies.items():
        chosen = [row.run.columns for row in choice.rows if row.run.columns["study"] == name]
        seeds = ", ".join(dict.fromkeys(str(columns["seed"]) for columns in chosen))
        table.add_row(name, str(len(chosen)), str(len(study.rows) - len(chosen)), seeds)
    console.print(table)
