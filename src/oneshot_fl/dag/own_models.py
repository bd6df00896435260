"""Refuses a plug-in's model that lacks what a method needs, before its clients train."""

from collections.abc import Iterable

from oneshot_fl.config.datasets import BUILT_IN, OWN_DATASET
from oneshot_fl.config.identity import Job
from oneshot_fl.config.methods import METHODS
from oneshot_fl.config.registry import is_own_model
from oneshot_fl.config.settings import ModelSettings


def check_own_models(jobs: Iterable[Job]) -> None:
    """Only the model itself can tell, so this builds it, and imports torch to do so."""
    students = {
        (job.settings["model"], job.settings["method"]): job.settings
        for job in jobs
        if job.rule == "combine_models" and is_own_model(job.settings["model"])
    }
    for (_, name), settings in students.items():
        method = METHODS[name]
        if method.needs_batch_statistics or method.needs_classifier:
            from oneshot_fl.models.plugged import Plugged
            from oneshot_fl.models.watched import batch_norms, classifier

            classes = BUILT_IN.get(settings["dataset"], OWN_DATASET).classes
            model = Plugged(ModelSettings.pick(settings), classes, settings["image_size"], seed=0)
            (classifier if method.needs_classifier else batch_norms)(model)
