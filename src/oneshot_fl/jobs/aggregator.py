"""The `train_aggregator` rule. It imports torch only for a method that trains."""

from oneshot_fl.config.methods import METHODS
from oneshot_fl.jobs.outcome import as_product, call_method
from oneshot_fl.methods.base import Curves, Ensemble, numbered
from oneshot_fl.runtime.resume import Resume
from oneshot_fl.runtime.task import Product, Task


def train_aggregator(task: Task, resume: Resume) -> Product:
    method, checkpoint = task.settings["method"], task.settings["checkpoint"]
    device = None
    if METHODS[method].trains_aggregator:
        from oneshot_fl.training.numerics import start_torch

        device = start_torch(task)
    stored = task.input("ensemble")
    logits = task.input("selection") if checkpoint == "learned" else stored
    ensemble = Ensemble(
        holdout_logits=logits[f"{checkpoint}/holdout"],
        holdout_labels=stored["holdout_labels"],
        holdout_owners=stored["holdout_owners"],
        test_logits=logits[f"{checkpoint}/test"],
        test_labels=stored["test_labels"],
        train_counts=stored["train_counts"],
        model_bytes=stored.info["model_bytes"],
        seed=task.settings["seed"],
    )
    outcome = call_method(task, ensemble, device=device, resume=resume)

    curves: Curves = {"client_loss": numbered(stored["loss"].mean(axis=0))}
    if len(ensemble.holdout_labels):
        curves["client_accuracy"] = numbered(stored["holdout_accuracy"].mean(axis=0))
    if (name := f"checkpoint_accuracy/{method}") in stored.names:
        curves["ensemble_accuracy"] = stored["checkpoint_epochs"], stored[name]
    return as_product(task, outcome, stored["class_counts"], curves, stored.info)
