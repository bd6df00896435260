"""What FuseFL's jobs and its fused model cost."""

from oneshot_fl.methods.fusefl.settings import fusion_of
from oneshot_fl.models.architectures import stage_epochs
from oneshot_fl.models.sizes import (
    FORWARD_AND_BACK,
    Counted,
    ModelSizes,
    Shape,
    Size,
    classifier_size,
    module_sizes,
)
from oneshot_fl.stages.cost import Cost, Work, Workload
from oneshot_fl.stages.job import Job
from oneshot_fl.training.machine import FEATURE_CACHE_BYTES


def _models(load: Workload) -> int:
    return 12 + 4 * load.clients


def cost_of_training(job: Job, device: str) -> Cost:
    load, training, stage = Workload(job), job.settings.training, job.settings.role.stage
    shape, size, clients, batch = load.shape, load.size, load.clients, training.batch_size
    stages, samples = fusion_of(job.settings).stages, (load.train - load.held) / clients
    modules = [adapter + units for adapter, units in module_sizes(shape, stages, clients)]
    frozen, own = (sum(part, Size()) for part in (modules[:stage], modules[stage:]))
    epochs, cached = training.epochs / stages, stage and training.augment == "none"
    prefix = clients * frozen.multiply_adds * (1 if cached else epochs)
    widest = clients * shape.width * shape.image_size**2  # of the maps side by side
    kept = min(FEATURE_CACHE_BYTES, 4 * widest * samples * clients) if cached else 0
    multiply_adds = samples * (prefix + 3 * epochs * own.multiply_adds)
    activations = batch * (size.activations + widest)
    work = Work(
        multiply_adds, epochs * samples / batch, activations, _models(load), 1, cached_bytes=kept
    )
    return load.cost(work, device)


def cost_of_fusing(job: Job, device: str) -> Cost:
    load, share = Workload(job), (job.settings.role.stage + 1) / fusion_of(job.settings).stages
    return load.cost(Work(models=_models(load), stored_models=load.clients * share**3), device)


def _predicting(load: Workload, images: float, stored_models: float) -> Work:
    samples = 0 if load.job.is_per_client else fusion_of(load.settings).calibration_samples
    drawn = 64 * load.classes * samples * load.shape.width
    multiply_adds = load.clients * load.size.multiply_adds * images
    return Work(multiply_adds, 0, 256 * load.size.activations, _models(load), stored_models, drawn)


def cost_of_summary(job: Job, device: str) -> Cost:
    load = Workload(job)
    return load.cost(
        _predicting(load, (load.train - load.held) / load.clients, load.classes / 40), device
    )


def cost_of_finishing(job: Job, device: str) -> Cost:
    load = Workload(job)
    return load.cost(_predicting(load, load.test, load.clients), device)


def fused_model(sizes: ModelSizes) -> Counted:
    run, training, fusion = sizes.settings, sizes.settings.training, fusion_of(sizes.settings)
    shapes = [Shape.of(run, sizes.classes, client) for client in range(len(sizes.clients))]
    stages, classifier = fusion.stages, classifier_size(shapes[0])
    adapted = len(shapes) if fusion.adapter == "conv1x1" else 0
    modules = [module_sizes(shape, stages, adapted) for shape in shapes]
    frozen, per_sample = Size(), [0] * len(shapes)
    for stage in range(stages):
        epochs = len(stage_epochs(training.epochs, stages, stage))
        prefix = frozen.multiply_adds * (1 if training.augment == "none" else epochs)
        for client, own in enumerate(modules):
            trained = sum((units for _, units in own[stage:]), own[stage][0] + classifier)
            per_sample[client] += prefix + FORWARD_AND_BACK * epochs * trained.multiply_adds
        frozen = sum((size for own in modules for size in own[stage]), frozen)
    calibration = frozen.multiply_adds * fusion.calibrate
    return frozen + classifier, [total + calibration for total in per_sample]
