"""The `finish_fusion` rule: calibrates the fused model, scores it and stores it."""

from oneshot_fl.jobs.outcome import as_product, call_method
from oneshot_fl.jobs.training import open_federation
from oneshot_fl.methods.base import numbered
from oneshot_fl.methods.fusefl import Fusion
from oneshot_fl.runtime.resume import Resume
from oneshot_fl.runtime.task import Product, Task
from oneshot_fl.storage.results import Result


def finish_fusion(task: Task, resume: Resume) -> Product:
    federation, fused = open_federation(task), task.input("fused")
    summaries = [Result(path) for path in task.inputs.get("statistics", [])]
    fusion = Fusion(fused.under("model/"), [summary.under("") for summary in summaries])
    outcome = call_method(task, fusion, federation=federation)
    info = fused.info | {"seconds": sum(r.info["seconds"] for r in (fused, *summaries))}
    curves = {"client_loss": numbered(fused["loss"])}
    return as_product(task, outcome, federation.split["class_counts"], curves, info)
