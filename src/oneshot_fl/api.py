"""The Python interface: plug-ins, results, and a real federation. docs/api.md lists every name.

Importing it does not import torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from oneshot_fl.config.base import Section as Settings
from oneshot_fl.config.plugins import (
    load_plugins,
    register_figure,
    register_model,
    register_partition,
)
from oneshot_fl.data.partition import dirichlet, hold_out, iid, natural, quantity, shards
from oneshot_fl.errors import UserError
from oneshot_fl.methods.register import register_method
from oneshot_fl.training.exchange import Ensemble, Outcome

if TYPE_CHECKING:
    from oneshot_fl.config.settings import StudentSettings
    from oneshot_fl.methods.fusefl.networks import load_fused
    from oneshot_fl.methods.shared.rounds import outcome_of_rounds, train_in_rounds
    from oneshot_fl.methods.shared.settings import RoundSettings
    from oneshot_fl.report.csvfile import read_csv
    from oneshot_fl.report.frames import StudyResults, load_study
    from oneshot_fl.sites.combine import combine
    from oneshot_fl.sites.contribute import contribute
    from oneshot_fl.sites.evaluate import evaluate
    from oneshot_fl.sites.export import export
    from oneshot_fl.sites.loading import load_model
    from oneshot_fl.sites.predict import predict
    from oneshot_fl.training.client import Client
    from oneshot_fl.training.distillation import Pool, TransferSet, distil
    from oneshot_fl.training.federation import Federation
    from oneshot_fl.training.optimizers import Adam
    from oneshot_fl.training.server import Server, outcome_of_student

_ON_FIRST_USE = {
    "load_fused": "methods.fusefl.networks",
    "load_study": "report.frames",
    "read_csv": "report.csvfile",
    "StudyResults": "report.frames",
    "combine": "sites.combine",
    "contribute": "sites.contribute",
    "evaluate": "sites.evaluate",
    "export": "sites.export",
    "load_model": "sites.loading",
    "predict": "sites.predict",
    "Client": "training.client",
    "Federation": "training.federation",
    "Server": "training.server",
    "RoundSettings": "methods.shared.settings",
    "train_in_rounds": "methods.shared.rounds",
    "outcome_of_rounds": "methods.shared.rounds",
    "StudentSettings": "config.settings",
    "distil": "training.distillation",
    "TransferSet": "training.distillation",
    "Pool": "training.distillation",
    "outcome_of_student": "training.server",
    "Adam": "training.optimizers",
}
__all__ = [
    "Adam",
    "Client",
    "Ensemble",
    "Federation",
    "Outcome",
    "Pool",
    "RoundSettings",
    "Server",
    "Settings",
    "StudentSettings",
    "StudyResults",
    "TransferSet",
    "UserError",
    "combine",
    "contribute",
    "dirichlet",
    "distil",
    "evaluate",
    "export",
    "hold_out",
    "iid",
    "load_fused",
    "load_model",
    "load_plugins",
    "load_study",
    "natural",
    "outcome_of_rounds",
    "outcome_of_student",
    "predict",
    "quantity",
    "read_csv",
    "register_figure",
    "register_method",
    "register_model",
    "register_partition",
    "shards",
    "train_in_rounds",
]


def __getattr__(name: str) -> Any:
    if name not in _ON_FIRST_USE:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"oneshot_fl.{_ON_FIRST_USE[name]}"), name)
