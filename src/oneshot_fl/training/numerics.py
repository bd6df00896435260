"""Process-wide switches that decide which numbers come out."""

import torch

from oneshot_fl.runtime.devices import open_device
from oneshot_fl.runtime.task import Task


def configure_numerics(threads: int) -> None:
    torch.set_num_threads(threads)
    torch.set_flush_denormal(True)  # a confident model's gradients are denormal, and slow
    # By default cuDNN rounds fp32 convolutions to TF32 on A100 and H100, but not on V100.
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cudnn.benchmark = True


def start_torch(task: Task) -> torch.device:
    configure_numerics(task.threads)
    return open_device(task.device, task.settings.get("precision", "fp32"), task.gpus)
