"""Trains one client in one stage of FuseFL, behind everyone's frozen modules."""

from oneshot_fl.config.identity import run_name
from oneshot_fl.config.keys import Values
from oneshot_fl.methods.fusefl.costs import cost_of_training
from oneshot_fl.runtime.resume import Resume
from oneshot_fl.stages.job import Job, Product
from oneshot_fl.stages.planner import Inputs, Planner
from oneshot_fl.stages.split import partition_dataset
from oneshot_fl.stages.stage import register_stage


def _plan(run: Planner, settings: Values, stage: int, earlier: Inputs, own: list[Job]) -> list[Job]:
    """`earlier` is the fusion of the stage before, and `own` that stage's clients."""
    data = partition_dataset.plan(run)
    return run.add_per_client(
        train_stage,
        settings | {"stage": stage},
        lambda client: data | (earlier | {"own": [own[client]]} if stage else run.start),
        name=run_name(settings),
        prefix=f"stage{stage}_",
    )


@register_stage("stages", plan=_plan, cost=cost_of_training, gpu="heavy", long=True)
def train_stage(job: Job, resume: Resume) -> Product:
    from oneshot_fl.methods.fusefl.local import train_branch
    from oneshot_fl.stages.federation import describe_federation, open_federation, starting_weights

    federation = open_federation(job)
    client, stage = job.settings["client"], job.settings["stage"]
    shared, kept, info = {}, {}, describe_federation(federation, client)
    if stage:
        fusion = job.input(f"fusion{stage - 1}")
        shared, info = fusion.under("model/"), info | starting_weights(fusion)
        kept = job.all_inputs("own")[0].under("kept/")
    result = train_branch(federation, client, stage, shared, kept, resume)
    arrays = {f"upload/{name}": value for name, value in result.upload.items()}
    arrays |= {f"kept/{name}": value for name, value in result.kept.items()}
    return Product(arrays | {"loss": result.losses}, info)
