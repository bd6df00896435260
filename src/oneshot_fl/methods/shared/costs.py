"""What the common kinds of method cost: to run, and as a deployed model."""

from typing import Protocol

from oneshot_fl.config.settings import StudentSettings
from oneshot_fl.methods.shared.settings import PoolSettings, RoundSettings
from oneshot_fl.models.sizes import PASSES, Counted, ModelSizes, Size, linear
from oneshot_fl.stages.cost import Need, Work, Workload


class HasHiddenLayer(Protocol):
    hidden: int


def one_model(sizes: ModelSizes) -> Counted:
    return sizes.server, sizes.per_sample


def all_models(sizes: ModelSizes) -> Counted:
    return sum(sizes.clients, Size()), sizes.per_sample


def stacked_models(sizes: ModelSizes, settings: HasHiddenLayer) -> Counted:
    inputs, hidden = len(sizes.clients) * sizes.classes, settings.hidden
    network = linear(inputs, hidden) + linear(hidden, sizes.classes)
    return sum(sizes.clients, network), sizes.per_sample


def model_of_rounds(sizes: ModelSizes, settings: RoundSettings) -> Counted:
    passes = PASSES[sizes.settings.model.finetune] * settings.rounds * settings.local_epochs
    return sizes.server, [passes * size.multiply_adds for size in sizes.clients]


def work_of_rounds(load: Workload, settings: RoundSettings) -> Work:
    trained = settings.rounds * settings.local_epochs * (load.train - load.held)
    return load.training(trained, settings.rounds * load.test)


def work_of_student(
    load: Workload, settings: StudentSettings, lessons: float, syntheses: float, images: int = 0
) -> Work:
    """`lessons` and `syntheses` are steps per epoch. `images` defaults to a batch per epoch."""
    epochs, batch, clients, size = settings.epochs, settings.batch_size, load.clients, load.size
    forwards = epochs * (lessons * (clients + 3) + syntheses * 2 * (clients + 1))
    multiply_adds = size.multiply_adds * (forwards * batch + epochs * load.test)
    per_image = 3 * load.shape.image_size**2 + 4 * load.classes * clients
    pool = 4 * (images or epochs * batch) * per_image  # saving copies it
    activations = (clients + 2) * batch * size.activations
    own = f"{load.settings.role.method}."
    what = "its pool of images, with each client's logits"
    fix = load.lower(f"{own}epochs", f"{own}batch_size", "image_size")
    is_pooled = isinstance(settings, PoolSettings)
    needs = [Need(pool / 4, what, fix, on_device=True)] * is_pooled
    needs += load.step(batch, f"{own}batch_size") * is_pooled
    return Work(multiply_adds, forwards / 3, activations, 12 + 2 * clients, 1, pool, needs=needs)


def work_of_pool(load: Workload, settings: PoolSettings) -> Work:
    lessons = settings.passes * (settings.epochs + 1) / 2
    return work_of_student(load, settings, lessons, settings.generator_steps)
