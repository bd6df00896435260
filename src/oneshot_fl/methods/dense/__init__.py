"""DENSE (Zhang et al., 2022): images that fit the clients' statistics and stump the student."""

from typing import TYPE_CHECKING

from oneshot_fl.methods.register import register_method
from oneshot_fl.methods.shared.costs import one_model, work_of_pool
from oneshot_fl.methods.shared.settings import PoolSettings
from oneshot_fl.store.resume import Resume
from oneshot_fl.training.exchange import Outcome

if TYPE_CHECKING:
    from oneshot_fl.training.server import Server


@register_method(
    "dense",
    revision=1,
    gets="models",
    settings=PoolSettings,
    needs=["images", "batch_norm"],
    work=work_of_pool,
    count=one_model,
    label="DENSE",
    look=("indigo", "X"),
)
def run(server: "Server", settings: PoolSettings, resume: Resume) -> Outcome:
    from oneshot_fl.methods.dense.images import DenseImages
    from oneshot_fl.training.distillation import distil, student_sgd
    from oneshot_fl.training.server import outcome_of_student

    images, sgd = DenseImages(server, settings, "dense"), student_sgd(server)
    curves = distil(server, images, sgd, settings, resume, name="dense", cosine=False)
    return outcome_of_student(server, curves)
