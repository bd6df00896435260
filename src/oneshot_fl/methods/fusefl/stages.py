"""The jobs of each of FuseFL's stages: one for each client, and then their fusion."""

import numpy as np

from oneshot_fl.config.identity import run_name
from oneshot_fl.config.run_settings import RunSettings
from oneshot_fl.methods.fusefl.costs import cost_of_fusing, cost_of_training
from oneshot_fl.methods.fusefl.settings import STAGE_KEYS, WIDTH, fusion_of, narrowed
from oneshot_fl.stages.job import Job, Product
from oneshot_fl.stages.planner import Inputs, Planner
from oneshot_fl.stages.rescoring import rescore
from oneshot_fl.stages.server_step import with_time_of
from oneshot_fl.stages.split import partition_dataset
from oneshot_fl.stages.stage import register_stage
from oneshot_fl.store.resume import Resume


def _plan_clients(
    run: Planner, settings: RunSettings, stage: int, earlier: Inputs, own: list[Job]
) -> list[Job]:
    """`earlier` is the fusion of the stage before, and `own` that stage's clients."""
    data = partition_dataset.plan(run)
    return run.add_per_client(
        train_stage,
        settings.changed(stage=stage),
        lambda client: data | (earlier | {"own": [own[client]]} if stage else run.start),
        name=run_name(settings),
        prefix=f"stage{stage}_",
    )


@register_stage(
    "stages",
    revision=1,
    shares=("training", "networks"),
    plan=_plan_clients,
    cost=cost_of_training,
    gpu="heavy",
    long=True,
)
def train_stage(job: Job, resume: Resume) -> Product:
    """Trains one client in one stage, behind everyone's frozen modules."""
    from oneshot_fl.methods.fusefl.networks import train_branch
    from oneshot_fl.stages.federation import describe_federation, open_federation, starting_weights

    federation = open_federation(job)
    client, stage = job.client, job.settings.role.stage
    shared, kept, info = {}, {}, describe_federation(federation, client)
    if stage:
        fusion = job.input(f"fusion{stage - 1}")
        shared, info = fusion.under("model/"), info | starting_weights(fusion)
        kept = job.all_inputs("own")[0].under("kept/")
    result = train_branch(federation, client, stage, shared, kept, resume)
    arrays = {f"upload/{name}": value for name, value in result.upload.items()}
    arrays |= {f"kept/{name}": value for name, value in result.kept.items()}
    return Product(arrays | {"loss": result.losses}, info)


def _plan_fusion(run: Planner) -> Job:
    return rescore.plan(run, lambda each: [_plan_stages(each)])[0]


def _plan_stages(run: Planner) -> Job:
    """The last of the stages, each of which is a job per client and then a fusion."""
    settings = narrowed(run.only(STAGE_KEYS | {"fusefl.stages", WIDTH}))
    clients, earlier = list[Job](), Inputs()
    for stage in range(fusion_of(settings).stages):
        clients = train_stage.plan(run, settings, stage, earlier, clients)
        own, inputs = settings.changed(stage=stage), earlier | {"clients": clients}
        fusion = run.add(fuse_stage, run_name(settings), own, inputs, part=f"stage{stage}")
        earlier = {f"fusion{stage}": fusion}
        # The first stage has no adapter, so both kinds share it.
        settings = settings.changed(**run.only({"fusefl.adapter"}))
    return fusion


@register_stage("fusions", revision=1, plan=_plan_fusion, cost=cost_of_fusing)
def fuse_stage(job: Job, resume: Resume) -> Product:
    """Puts the clients' modules of one stage beside the earlier ones."""
    clients = job.all_inputs("clients")
    stage = job.settings.role.stage
    earlier = [job.input(f"fusion{stage - 1}")] if stage else []
    uploads = [client.under("upload/") for client in clients]
    weights = {
        name: value
        for source in (*(fusion.under("model/") for fusion in earlier), *uploads)
        for name, value in source.items()
    }
    for name in {"fc.weight", "fc.bias"} & weights.keys():  # sent in the last stage only
        weights[name] = np.mean([upload[name] for upload in uploads], axis=0)

    loss = np.mean([client["loss"] for client in clients], axis=0)
    arrays = {f"model/{name}": value for name, value in weights.items()}
    arrays["loss"] = np.concatenate([*(fusion["loss"] for fusion in earlier), loss])
    return Product(arrays, with_time_of(*clients, *earlier))
