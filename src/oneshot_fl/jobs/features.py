"""The `extract_features` rule: every image through a frozen backbone, once for all splits."""

import torch

from oneshot_fl.heads.backbones import Backbone, describe_backbone
from oneshot_fl.runtime.progress import Progress
from oneshot_fl.runtime.resume import Resume
from oneshot_fl.runtime.task import Product, Task
from oneshot_fl.training.numerics import start_torch


def extract_features(task: Task, resume: Resume) -> Product:
    device, dataset = start_torch(task), task.input("dataset")
    weights = task.input("weights") if "weights" in task.inputs else None
    description = describe_backbone(task.settings, weights.info if weights else {})
    arrays = weights.under("") if weights else {}
    backbone = Backbone(description, arrays, device, task.settings["precision"])

    images = {part: dataset[f"{part}_images"] for part in ("train", "test")}
    features = {
        f"{part}/{name}": torch.zeros(len(pixels), one.shape[1])
        for name, one in backbone(images["test"][:1]).items()
        for part, pixels in images.items()
    }
    done = {part: torch.tensor(0) for part in images}
    resume.track(features | done)
    progress = Progress("image", sum(map(len, images.values())))
    for part, pixels in images.items():
        for start in range(int(done[part]), len(pixels), backbone.batch_size):
            resume.save_if_due()
            span = slice(start, start + backbone.batch_size)
            for name, values in backbone(pixels[span], mirrored=task.settings["mirrored"]).items():
                features[f"{part}/{name}"][span] = torch.from_numpy(values)
            done[part] += len(pixels[span])
            progress.update(sum(map(int, done.values())), part)

    info = {
        "backbone": description.model_dump(),
        "parameters": backbone.parameters,
        "multiply_adds": backbone.multiply_adds(),
        "devices": [],
    }
    return Product({name: values.numpy() for name, values in features.items()}, info)
