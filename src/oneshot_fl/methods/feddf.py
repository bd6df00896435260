"""FedDF (Lin et al., 2020): distil into the mean model, on another dataset's unlabelled images."""

from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from oneshot_fl.config.base import NUMBER, Integer, Real
from oneshot_fl.config.checks import check_dataset, check_size
from oneshot_fl.config.datasets import OWN_DATASET
from oneshot_fl.config.resolve import resolve_training
from oneshot_fl.config.root import Config
from oneshot_fl.config.run_settings import RunSettings
from oneshot_fl.config.settings import StudentSettings
from oneshot_fl.errors import UserError
from oneshot_fl.methods.register import register_method
from oneshot_fl.methods.shared.costs import one_model, work_of_student
from oneshot_fl.store.resume import Resume
from oneshot_fl.training.exchange import Outcome

if TYPE_CHECKING:
    from oneshot_fl.training.server import Server


class FedDFSettings(StudentSettings):
    epochs: Integer = Field(25, ge=1, le=100_000)
    """The student's epochs. It is scored after each."""
    batch_size: Integer = Field(128, ge=2)
    """Images per step."""
    lr: Real = Field(1e-3, gt=0)
    """The student's starting rate, for Adam."""
    temperature: Real = Field(1.0, gt=0)
    """Softens the ensemble's and the student's predictions."""
    steps: Integer = Field(400, ge=1)
    """The student's steps per epoch."""
    dataset: str | None = None
    """Another dataset, whose labels are not read. Unset: `cifar100`, or `cifar10` for that task."""
    images: Annotated[int, Field(ge=1), NUMBER] | None = None
    """Size of a random subset of its training images. Unset: all of them."""


def _resolve(run: RunSettings, config: Config) -> RunSettings:
    own, task = run.of("feddf", FedDFSettings), run.data.dataset
    name = own.dataset or ("cifar10" if task == "cifar100" else "cifar100")
    check_dataset("feddf.dataset", name, config)
    if name == task:
        raise UserError(
            f"feddf.dataset is {name!r}, the clients' own images, which a server never has. "
            "Name another dataset."
        )
    check_size("feddf.images", own.images, name, "train", config)
    return resolve_training(run.changed("feddf", dataset=name), config)


@register_method(
    "feddf",
    revision=1,
    gets="models",
    settings=FedDFSettings,
    needs=["images", "one_architecture", "same_start"],
    resolve=_resolve,
    unlabelled=lambda settings: {"dataset": settings.dataset, "train_size": settings.images},
    work=lambda load, settings: work_of_student(
        load, settings, settings.steps, 0, settings.images or OWN_DATASET.train
    ),
    count=one_model,
    label="FedDF",
    look=("green", "p"),
)
def run(server: "Server", settings: FedDFSettings, resume: Resume) -> Outcome:
    from oneshot_fl.training.distillation import Batches, Pool, TransferSet, distil
    from oneshot_fl.training.optimizers import Adam
    from oneshot_fl.training.server import outcome_of_student

    assert server.unlabelled is not None
    pool, steps = Pool(server, server.unlabelled), settings.steps
    if server.step.augment == "none":
        pool.label(slice(None))

    class OtherImages(TransferSet):
        def student_batches(self, epoch: int, skip: int) -> Batches:
            span = range(epoch * steps + skip, (epoch + 1) * steps)
            return pool.student_batches(len(pool.images), settings.batch_size, span)

    server.student.load_state_dict(server.teachers.mean_weights())
    images, adam = OtherImages(), Adam(server.student.parameters())
    return outcome_of_student(server, distil(server, images, adam, settings, resume, name="feddf"))
