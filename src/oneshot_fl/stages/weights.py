"""Fetches a ResNet's starting weights."""

from oneshot_fl.config.identity import model_slug, result_name
from oneshot_fl.config.settings import BACKBONE_KEYS
from oneshot_fl.errors import UserError
from oneshot_fl.models.sizes import Shape, model_size
from oneshot_fl.stages.cost import Cost
from oneshot_fl.stages.job import Job, Product
from oneshot_fl.stages.planner import Planner
from oneshot_fl.stages.stage import register_stage
from oneshot_fl.store.resume import Resume


def _plan(run: Planner, source: dict[str, str]) -> Job:
    norm = run.settings.model.norm  # a head has none. It takes either, as does GroupNorm
    width = run.method.client_width(run.settings)
    settings = run.only(BACKBONE_KEYS).changed(norm=norm, width=width)
    name = result_name(settings, model_slug(settings))
    return run.add(fetch_weights, name, settings, {}, source=source)


def _cost(job: Job, device: str) -> Cost:
    weights = 4 * model_size(Shape.of(job.settings.changed(image_size=32), classes=1)).parameters
    return Cost(10, 1e9 + 4 * weights, weights)


@register_stage("weights", revision=1, plan=_plan, cost=_cost, local=True)
def fetch_weights(job: Job, resume: Resume) -> Product:
    """Store the weights in fp32, after checking that they fit, so that no client starts if not."""
    from oneshot_fl.models.build import empty_model, usable_weights
    from oneshot_fl.models.fetch import fetch, stored_form

    settings = job.settings.model
    source = job.source.get("path", settings.weights)
    notes: list[str] = []
    account: list[str] = []
    weights = fetch(source, settings.model, notes.append, account.append)
    print(*account, *notes, sep="\n")
    try:
        used = usable_weights(empty_model(settings, classes=1, image_size=32), weights)
    except UserError as error:
        raise UserError(f"{source}: {error}") from None
    account.append(
        f"A {settings.model} that trains with `norm: {settings.norm}` takes {len(used)} of "
        f"{len(weights)} tensors. The classifier is always new, and a GroupNorm takes nothing from "
        "a BatchNorm. A head's frozen backbone keeps the norms of its weights."
    )
    print(account[-1])
    arrays, info = stored_form(source, weights)
    return Product(arrays, info | {"notes": notes, "account": account})
