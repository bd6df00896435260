"""Passes every image or text through a frozen backbone, once for all seeds and splits."""

from oneshot_fl.config.heads import FeatureSettings
from oneshot_fl.config.identity import model_slug, result_name
from oneshot_fl.config.settings import BACKBONE_KEYS, DATA_KEYS, SPLIT_KEYS
from oneshot_fl.data.messages import Progress
from oneshot_fl.methods.heads.costs import HeadWorkload
from oneshot_fl.stages.cost import CPU_FLOPS, GPU_FLOPS, START_SECONDS, Cost, estimate
from oneshot_fl.stages.job import Job, Product
from oneshot_fl.stages.planner import Inputs, Planner
from oneshot_fl.stages.split import partition_dataset
from oneshot_fl.stages.stage import register_stage
from oneshot_fl.store.resume import Resume

_RESIZE_SECONDS = 5e-4


def _plan(run: Planner) -> Inputs:
    """The `dataset`, its `split`, and the `features` of each view of any images."""
    if "vectors" in run.jobs.dataset_source(run.settings.data.dataset):
        return partition_dataset.plan(run)
    data = partition_dataset.plan(run if run.settings.role.tokenizer else run.with_stored_side())
    data_keys = SPLIT_KEYS if data["dataset"] is data["split"] else DATA_KEYS  # if it is skewed
    settings = run.only(data_keys | BACKBONE_KEYS | {"precision"})
    name = result_name(settings, [settings.data.dataset, *model_slug(settings)])
    inputs = {"dataset": data["dataset"]} | run.start
    flips = run.settings.of(run.method.name, FeatureSettings).flips
    views = ["plain", "mirrored"] if flips else ["plain"]
    each = [(view, settings.changed(mirrored=view == "mirrored")) for view in views]
    jobs = [
        run.add(extract_features, name, own, inputs, part=view, threads=run.threads)
        for view, own in each
    ]
    return data | {"features": jobs}


def _cost(job: Job, device: str) -> Cost:
    load, flops = HeadWorkload(job), GPU_FLOPS if device == "cuda" else CPU_FLOPS * job.threads
    seconds = (load.train + load.test) * (_RESIZE_SECONDS + 2 * load.backbone.multiply_adds / flops)
    memory = 4e9 + estimate(job.after[0], "cpu").disk_bytes + 3 * load.feature_bytes
    return Cost(START_SECONDS + seconds, memory, load.feature_bytes, needs=load.all_features())


@register_stage("features", revision=1, shares=("networks",), plan=_plan, cost=_cost, gpu="heavy")
def extract_features(job: Job, resume: Resume) -> Product:
    import torch

    from oneshot_fl.models.backbones import Backbone, describe_backbone
    from oneshot_fl.training.devices import start_torch

    precision = job.settings.training.precision
    device, dataset = (
        start_torch(job.execution.device, precision, job.threads, job.execution.gpus),
        job.input("dataset"),
    )
    weights = job.input("weights") if "weights" in job.inputs else None
    description = describe_backbone(job.settings, weights.info if weights else {})
    arrays = weights.under("") if weights else {}
    backbone = Backbone(description, arrays, device, precision)

    images = {part: dataset[f"{part}_images"] for part in ("train", "test")}
    features = {
        f"{part}/{name}": torch.zeros(len(pixels), one.shape[1])
        for name, one in backbone(images["test"][:1]).items()
        for part, pixels in images.items()
    }
    done = {part: torch.tensor(0) for part in images}
    resume.track(features | done)
    progress = Progress("sample", sum(map(len, images.values())))
    for part, pixels in images.items():
        for start in range(int(done[part]), len(pixels), backbone.batch_size):
            resume.save_if_due()
            span = slice(start, start + backbone.batch_size)
            for name, values in backbone(pixels[span], mirrored=job.settings.role.mirrored).items():
                features[f"{part}/{name}"][span] = torch.from_numpy(values)
            done[part] += len(pixels[span])
            progress.update(sum(map(int, done.values())), part)

    info = {
        "backbone": description.model_dump(),
        "parameters": backbone.parameters,
        "multiply_adds": backbone.multiply_adds(dataset.info.get("mean_tokens")),
        "devices": [],
    }
    return Product({name: values.numpy() for name, values in features.items()}, info)
