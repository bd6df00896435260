"""Keeps the candidate of a study's `tune` that is best on hold-out data."""

from collections.abc import Sequence

from oneshot_fl.config.identity import run_name
from oneshot_fl.stages.cost import START_SECONDS, Cost
from oneshot_fl.stages.divergence import CANDIDATES, ended_in_nan
from oneshot_fl.stages.job import Job, Product
from oneshot_fl.stages.planner import Planner
from oneshot_fl.stages.stage import register_stage
from oneshot_fl.store.resume import Resume


def _plan(candidates: Sequence[Planner]) -> Job:
    first = candidates[0]
    plan = first.method.stage.plan
    jobs = [plan(run) for run in candidates]
    validations = [plan(run.changed(validation=True)) for run in candidates]
    settings = jobs[0].settings.changed(candidates=[job.name.partition("/")[0] for job in jobs])
    inputs = {"other_candidates": jobs, "other_validations": validations}
    return first.add(choose_candidate, run_name(settings, first.method.name), settings, inputs)


def _cost(job: Job, device: str) -> Cost:
    return Cost(START_SECONDS, 5e8, 1e5)


@register_stage("choices", revision=1, plan=_plan, cost=_cost)
def choose_candidate(job: Job, resume: Resume) -> Product:
    """A copy of the chosen candidate's result, without its weights. The first of equals wins.

    A candidate that ended in NaN has no score. If all did, the run counts as diverged.
    """
    results, validations = map(job.all_inputs, CANDIDATES)
    scores = [
        None if ended_in_nan(result.info) or ended_in_nan(scored.info) else scored.info["accuracy"]
        for result, scored in zip(results, validations, strict=True)
    ]
    if not (sound := [score for score in scores if score is not None]):
        reason = "Training diverged: every candidate of `tune` ended in NaN or infinity."
        return Product({}, {"chosen": None, "scores": scores, "samples": None, "diverged": reason})
    chosen = scores.index(max(sound))
    print(f"Hold-out accuracies: {scores}. Chosen: candidate {chosen}.", flush=True)
    info = {"chosen": chosen, "scores": scores, "samples": validations[chosen].info["test_size"]}
    return Product(results[chosen].under(""), info | {"result": results[chosen].info})
