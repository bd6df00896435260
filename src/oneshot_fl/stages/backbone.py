"""Fetches a model of transformers or timm, once for heads and clients alike."""

from oneshot_fl.config.identity import model_slug, result_name
from oneshot_fl.stages.cost import HUB_BACKBONE, Cost
from oneshot_fl.stages.job import Job, Product
from oneshot_fl.stages.planner import Planner
from oneshot_fl.stages.stage import register_stage
from oneshot_fl.store.resume import Resume


def _plan(run: Planner, source: dict[str, str]) -> Job:
    settings = run.only({"weights"})
    name = result_name(settings, model_slug(settings))
    return run.add(fetch_backbone, name, settings, {}, source=source)


def _cost(job: Job, device: str) -> Cost:
    return Cost(20, 3e9, 4 * HUB_BACKBONE.parameters)


@register_stage("backbones", revision=1, plan=_plan, cost=_cost, local=True)
def fetch_backbone(job: Job, resume: Resume) -> Product:
    from oneshot_fl.models.hub_backbones import fetch

    return Product(*fetch(job.source.get("path", job.settings.model.weights)))
