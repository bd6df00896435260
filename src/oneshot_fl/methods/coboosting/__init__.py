"""Co-Boosting (Dai et al., 2024): hard images and the ensemble's client weights improve in turn."""

from typing import TYPE_CHECKING

from pydantic import Field

from oneshot_fl.config.base import Integer, Real
from oneshot_fl.methods.register import register_method
from oneshot_fl.methods.shared.costs import one_model, work_of_pool
from oneshot_fl.methods.shared.settings import PoolSettings
from oneshot_fl.store.resume import Resume
from oneshot_fl.training.exchange import Outcome

if TYPE_CHECKING:
    from oneshot_fl.training.server import Server


class CoBoostingSettings(PoolSettings):
    batch_size: Integer = Field(128, ge=2)
    """Images per step."""
    lr: Real = Field(0.01, gt=0)
    """The student's starting rate."""
    temperature: Real = Field(4.0, gt=0)
    """Softens the ensemble's and the student's predictions."""


@register_method(
    "coboosting",
    revision=1,
    gets="models",
    settings=CoBoostingSettings,
    needs=["images"],
    work=work_of_pool,
    count=one_model,
    label="Co-Boosting",
    look=("red", "p"),
)
def run(server: "Server", settings: CoBoostingSettings, resume: Resume) -> Outcome:
    from oneshot_fl.methods.coboosting.images import CLIP, WEIGHT_DECAY, BoostedImages
    from oneshot_fl.training.distillation import distil, student_sgd
    from oneshot_fl.training.server import outcome_of_student

    images = BoostedImages(server, settings, "coboosting")
    sgd = student_sgd(server, WEIGHT_DECAY, CLIP)
    curves = distil(server, images, sgd, settings, resume, name="coboosting")
    return outcome_of_student(server, curves)
