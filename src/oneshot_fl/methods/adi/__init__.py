"""Adaptive DeepInversion (Yin et al., 2020): pixels, optimised to fit the clients' statistics."""

from typing import TYPE_CHECKING

from pydantic import Field

from oneshot_fl.config.base import Integer, Real
from oneshot_fl.config.settings import StudentSettings
from oneshot_fl.methods.register import register_method
from oneshot_fl.methods.shared.costs import one_model, work_of_student
from oneshot_fl.store.resume import Resume
from oneshot_fl.training.exchange import Outcome

if TYPE_CHECKING:
    from oneshot_fl.training.server import Server


class AdiSettings(StudentSettings):
    lr: Real = Field(0.01, gt=0)
    """The student's starting rate."""
    steps: Integer = Field(400, ge=1)
    """The student's steps per epoch."""
    image_steps: Integer = Field(1000, ge=1)
    """Steps on each epoch's new batch of images."""
    image_lr: Real = Field(0.1, gt=0)
    """The pixels' rate, for Adam."""


@register_method(
    "adi",
    revision=1,
    gets="models",
    settings=AdiSettings,
    needs=["images", "batch_norm"],
    work=lambda load, settings: work_of_student(
        load, settings, settings.steps, settings.image_steps
    ),
    count=one_model,
    label="ADI",
    look=("wine", "d"),
)
def run(server: "Server", settings: AdiSettings, resume: Resume) -> Outcome:
    from oneshot_fl.methods.adi.images import WEIGHT_DECAY, InvertedImages
    from oneshot_fl.training.distillation import distil, student_sgd
    from oneshot_fl.training.server import outcome_of_student

    images, sgd = InvertedImages(server, settings), student_sgd(server, WEIGHT_DECAY)
    return outcome_of_student(server, distil(server, images, sgd, settings, resume, name="adi"))
