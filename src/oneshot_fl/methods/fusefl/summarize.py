"""What one client uploads for FuseFL's calibration."""

from oneshot_fl.methods.fusefl.class_statistics import summarize_classes
from oneshot_fl.methods.fusefl.costs import cost_of_summary
from oneshot_fl.methods.fusefl.settings import FUSION_KEYS, STAGE_KEYS
from oneshot_fl.runtime.resume import Resume
from oneshot_fl.stages.job import Job, Product
from oneshot_fl.stages.planner import Inputs, Planner
from oneshot_fl.stages.stage import register_stage


def _plan(run: Planner, fused: Inputs) -> list[Job]:
    return run.add_per_client(
        summarize_features, run.only(STAGE_KEYS | FUSION_KEYS), lambda _: fused
    )


@register_stage("statistics", plan=_plan, cost=cost_of_summary, gpu="light")
def summarize_features(job: Job, resume: Resume) -> Product:
    from oneshot_fl.methods.fusefl.local import summed_features
    from oneshot_fl.stages.federation import open_federation

    weights = job.input("fused").under("model/")
    features, labels = summed_features(open_federation(job), job.settings["client"], weights)
    return Product(summarize_classes(features, labels), {})
