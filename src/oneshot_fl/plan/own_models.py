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
from oneshot_fl.store.files import check_writable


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
        (job.settings.model.model, job.settings.role.method): job
        for job in jobs
        if job.settings.role.method and is_own_model(job.settings.model.model)
    }
    for (model_name, name), job in runs.items():
        if needs := {"batch_norm", "classifier"}.intersection(METHODS[name].needs):
            from oneshot_fl.models.networks import PluginModel, batch_norms

            settings, load = job.settings, Workload(job)
            model = PluginModel(settings.model, load.classes, load.input_shape, seed=0)
            try:
                _ = "classifier" in needs and model.classifier
                _ = "batch_norm" in needs and batch_norms(model)
            except UserError as error:
                raise UserError(f"`{name}` cannot use `{model_name}`. {error}") from None


def check_own_uploads(jobs: Iterable[Job], memory: Memory) -> None:
    """Build each model whose upload's size follows from its layers, and check that it fits."""
    runs = {
        (job.rule, *(repr(v) for k, v in job.settings.items() if k not in ("client", "seed"))): job
        for job in jobs
        if is_own_model(job.settings.model.model)
    }
    for job in runs.values():
        role = job.settings.role
        method = METHODS.get(role.upload or role.method)
        if method and method.upload and method.upload.work:
            load = Workload(job)
            load.layers = _layers(job, load)
            step = method.upload if role.upload else method.server
            memory.check_needs(job, load.work_of(step).needs)


def _layers(job: Job, load: Workload) -> list[Layer]:
    """Those that a merge takes as matrices. It sets the workload's `size` too."""
    from oneshot_fl.methods.merging.layers import matrix_layers
    from oneshot_fl.models.networks import PluginModel

    model = PluginModel(job.settings.model, load.classes, load.input_shape, seed=0).eval()
    load.size = Size(sum(each.numel() for each in model.parameters()))
    return matrix_layers(model, load.input_shape)
