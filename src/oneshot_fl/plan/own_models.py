"""Refuses a plug-in's model that lacks what a method needs, before its clients train."""

from collections.abc import Iterable

from oneshot_fl.config.registry import is_own_model
from oneshot_fl.errors import UserError
from oneshot_fl.methods import METHODS
from oneshot_fl.stages.cost import Workload
from oneshot_fl.stages.job import Job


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
