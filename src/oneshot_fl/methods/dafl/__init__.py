"""DAFL (Chen et al., 2019): one lasting generator, trained to make the ensemble confident."""

from typing import TYPE_CHECKING

from pydantic import Field

from oneshot_fl.config.base import Integer, Real
from oneshot_fl.methods.register import register_method
from oneshot_fl.methods.shared.costs import one_model, work_of_student
from oneshot_fl.methods.shared.settings import GeneratorSettings
from oneshot_fl.store.resume import Resume
from oneshot_fl.training.exchange import Outcome

if TYPE_CHECKING:
    from oneshot_fl.training.server import Server


class DaflSettings(GeneratorSettings):
    lr: Real = Field(0.01, gt=0)
    """The student's starting rate."""
    noise: Integer = Field(512, ge=1)
    """Length of the generator's input."""
    steps: Integer = Field(400, ge=1)
    """The student's steps per epoch."""
    student_steps: Integer = Field(5, ge=1)
    """The student's steps for each of the generator's."""


@register_method(
    "dafl",
    revision=1,
    gets="models",
    settings=DaflSettings,
    needs=["images", "classifier"],
    work=lambda load, settings: work_of_student(
        load, settings, settings.steps, settings.steps / settings.student_steps
    ),
    count=one_model,
    label="DAFL",
    look=("pink", "h"),
)
def run(server: "Server", settings: DaflSettings, resume: Resume) -> Outcome:
    from oneshot_fl.methods.dafl.images import WEIGHT_DECAY, LastingGenerator
    from oneshot_fl.training.distillation import distil, student_sgd
    from oneshot_fl.training.server import outcome_of_student

    images, sgd = LastingGenerator(server, settings), student_sgd(server, WEIGHT_DECAY)
    return outcome_of_student(server, distil(server, images, sgd, settings, resume, name="dafl"))
