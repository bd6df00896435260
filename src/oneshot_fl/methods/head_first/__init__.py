"""Head first: clients fine-tune a backbone against one fixed head, and the server averages them.

In a first exchange the clients send the statistics of their unit-length features, and get back the
Gaussian head of them all. As none may then change the classifier, their backbones stay compatible.
"""

from typing import TYPE_CHECKING

from pydantic import Field

from oneshot_fl.config.base import Real, Section
from oneshot_fl.config.resolve import resolve_training
from oneshot_fl.config.root import Config
from oneshot_fl.config.run_settings import RunSettings
from oneshot_fl.config.settings import TRAINING_KEYS
from oneshot_fl.errors import UserError
from oneshot_fl.methods.register import register_method
from oneshot_fl.models.sizes import Counted, ModelSizes
from oneshot_fl.stages.cost import Work, Workload
from oneshot_fl.store.resume import Resume
from oneshot_fl.training.exchange import Outcome

if TYPE_CHECKING:
    from oneshot_fl.models.networks import Network
    from oneshot_fl.training.federation import Federation

_IDLE_KEYS = {"same_init", "keep_checkpoints", "checkpoint_every", "classifier_lr_factor"}


class HeadFirstSettings(Section):
    shrinkage: Real = Field(0.05, ge=1e-15, lt=1)
    """The share of the head's covariance that is replaced by its mean eigenvalue."""
    temperature: Real = Field(8.0, gt=0)
    """What the head's scores are divided by. A softer head leaves its clients more to learn."""


def _resolve(run: RunSettings, config: Config) -> RunSettings:
    if run.model.finetune == "classifier":
        raise UserError(
            "`head_first` trains all but the classifier, and finetune is classifier. Give it "
            "`finetune: full` or `lora`, under `special_cases`."
        )
    return resolve_training(run, config)


def _work(load: Workload) -> Work:
    trained = load.settings.training.epochs * (load.train - load.held)
    return load.training(trained, load.train + load.test)


def _count(sizes: ModelSizes) -> Counted:
    return sizes.server, [each + sizes.server.multiply_adds for each in sizes.per_sample]


def load(student: "Network") -> "Network":
    from oneshot_fl.methods.head_first.exchanges import with_unit_features

    return with_unit_features(student)


@register_method(
    "head_first",
    revision=1,
    gets="samples",
    settings=HeadFirstSettings,
    shared_keys=TRAINING_KEYS - _IDLE_KEYS | {"absent_clients"},
    needs=["one_architecture", "classifier"],
    resolve=_resolve,
    merges_lora=True,
    load=load,
    work=_work,
    count=_count,
    label="Head first",
    look=("green", "*"),
)
def run(federation: "Federation", settings: HeadFirstSettings, resume: Resume) -> Outcome:
    from oneshot_fl.methods.head_first.exchanges import both_exchanges

    return both_exchanges(federation, settings, resume)
