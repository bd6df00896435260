"""Puts the clients' modules of one stage beside the earlier ones."""

import numpy as np

from oneshot_fl.config.identity import run_name
from oneshot_fl.methods.fusefl.costs import cost_of_fusing
from oneshot_fl.methods.fusefl.settings import STAGE_KEYS, WIDTH
from oneshot_fl.methods.fusefl.train import train_stage
from oneshot_fl.runtime.resume import Resume
from oneshot_fl.stages.job import Job, Product
from oneshot_fl.stages.planner import Inputs, Planner
from oneshot_fl.stages.server_step import with_time_of
from oneshot_fl.stages.stage import register_stage


def _plan(run: Planner) -> Job:
    """The last of the stages, each of which is a job per client and then a fusion."""
    settings = run.only(STAGE_KEYS | {"fusefl.stages", WIDTH}) | {"width": run.values[WIDTH]}
    clients, earlier = list[Job](), Inputs()
    for stage in range(settings["fusefl.stages"]):
        clients = train_stage.plan(run, settings, stage, earlier, clients)
        own, inputs = settings | {"stage": stage}, earlier | {"clients": clients}
        fusion = run.add(fuse_stage, run_name(settings), own, inputs, part=f"stage{stage}")
        earlier = {f"fusion{stage}": fusion}
        # The first stage has no adapter, so both kinds share it.
        settings = settings | run.only({"fusefl.adapter"})
    return fusion


@register_stage("fusions", plan=_plan, cost=cost_of_fusing)
def fuse_stage(job: Job, resume: Resume) -> Product:
    clients = job.all_inputs("clients")
    stage = job.settings["stage"]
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
