"""What a run checks last: its folder, its memory, and what only a plug-in's model can tell."""

from collections.abc import Iterable, Sequence

from oneshot_fl.config.registry import is_own_model
from oneshot_fl.errors import UserError
from oneshot_fl.methods import METHODS
from oneshot_fl.models.sizes import Layer, Size
from oneshot_fl.plan.memory import Memory
from oneshot_fl.plan.plan import Plan
from oneshot_fl.stages.cost import Workload
from oneshot_fl.stages.job import Job
from oneshot_fl.storage.files import check_writable


def check_jobs(plan: Plan, jobs: Sequence[Job], memory: Memory | None) -> None:
    """The last checks of a run that is about to start. Unknown machines have no `memory`."""
    check_writable(plan.store)
    check_own_models(jobs)
    if memory:
        memory.check(jobs, plan.config.clients_per_job)
        check_own_uploads(jobs, memory)


def check_own_models(jobs: Iterable[Job]) -> None:
    """Only the model itself can tell, so this builds it, and imports torch to do so."""
    runs = {
        (job.settings["model"], job.settings["method"]): job
        for job in jobs
        if "method" in job.settings and is_own_model(job.settings.get("model", ""))
    }
    for (_, name), job in runs.items():
        if needs := {"batch_norm", "classifier"}.intersection(METHODS[name].needs):
            from oneshot_fl.models.networks import PluginModel, batch_norms

            settings, load = job.settings, Workload(job)
            model = PluginModel(settings.model, load.classes, load.input_shape, seed=0)
            try:
                _ = "classifier" in needs and model.classifier
                _ = "batch_norm" in needs and batch_norms(model)
            except UserError as error:
                raise UserError(f"`{name}` cannot use `{settings['model']}`. {error}") from None


def check_own_uploads(jobs: Iterable[Job], memory: Memory) -> None:
    """Build each model whose upload's size follows from its layers, and check that it fits."""
    runs = {
        (job.rule, *(repr(v) for k, v in job.settings.items() if k not in ("client", "seed"))): job
        for job in jobs
        if is_own_model(job.settings.get("model", ""))
    }
    for job in runs.values():
        method = METHODS.get(job.settings.get("upload") or job.settings.get("method", ""))
        if method and method.upload_work:
            load = Workload(job)
            load.layers = _layers(job, load)
            hook = method.upload_work if "upload" in job.settings else method.work
            memory.check_needs(job, method.call(hook, job.settings, load).needs if hook else ())


def _layers(job: Job, load: Workload) -> list[Layer]:
    """Those that a merge takes as matrices. It sets the workload's `size` too."""
    import torch

    from oneshot_fl.methods.merging.layers import is_matrix, measurable_layers
    from oneshot_fl.models.networks import PluginModel

    model = PluginModel(job.settings.model, load.classes, load.input_shape, seed=0).eval()
    load.size = Size(sum(each.numel() for each in model.parameters()))
    found = measurable_layers(model, torch.zeros(2, *load.input_shape))
    return [
        Layer(
            name.removeprefix("network."),
            (weight := layer.get_parameter("weight"))[0].numel(),
            len(weight),
            has_bias=layer.bias is not None,
            is_convolution=weight.ndim > 2,
            grows_with=None if weight.ndim > 2 else "image_size",
        )
        for name, layer in found.items()
        if is_matrix(layer)
    ]
