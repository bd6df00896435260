"""Starts torch on a job's device."""

import os
import re
from collections.abc import Mapping, Sequence

import torch

from oneshot_fl.errors import UserError
from oneshot_fl.training.machine import BF16_CAPABILITY, MOST_STREAMS


def configure_numerics(threads: int, *, tf32: bool = False) -> None:
    """Set the switches of the whole process that decide which numbers come out."""
    torch.set_num_threads(threads)
    torch.set_flush_denormal(True)  # a confident model's gradients are denormal, and slow
    # By default cuDNN rounds fp32 convolutions to TF32 on A100 and H100, but not on V100.
    torch.backends.cudnn.allow_tf32 = tf32
    torch.backends.cuda.matmul.allow_tf32 = tf32
    torch.backends.cudnn.benchmark = True


def start_torch(
    device: str, precision: str, threads: int, gpus: Mapping[str, float]
) -> torch.device:
    configure_numerics(threads, tf32=precision == "tf32" and device == "cuda")
    return open_device(device, precision, gpus)


INSTALL_FIX = "Run `make install-cuda`: its CUDA 12.6 build runs on V100, A100 and H100."


def build_runs_on(architectures: Sequence[str], capability: float) -> bool:
    """Machine code runs on later GPUs of its own generation; PTX runs on any later GPU."""
    wanted = round(capability * 10)
    for kind, number in re.findall(r"(sm|compute)_(\d+)", " ".join(architectures)):
        if int(number) <= wanted and (kind == "compute" or int(number) // 10 == wanted // 10):
            return True
    return False


def check_build(gpus: Mapping[str, float]) -> None:
    """Refuse a torch build that lacks code for one of these GPUs. Needs no GPU itself."""
    # `torch.cuda.get_arch_list` is empty on a login node, so ask the build itself.
    flags = torch._C._cuda_getArchFlags() if torch.version.cuda else None
    architectures = (flags or "").split()
    if lacking := [
        name for name, number in gpus.items() if not build_runs_on(architectures, number)
    ]:
        raise UserError(
            f"torch {torch.__version__} has no code for these GPUs: {', '.join(lacking)} "
            f"(it was built for {', '.join(architectures) or 'the CPU only'}). {INSTALL_FIX}"
        )


def open_device(kind: str, precision: str, expected: Mapping[str, float]) -> torch.device:
    """Check that torch can use the device that a job was promised. There is no fallback.

    `expected` maps the GPUs that the job asked for to their compute capability.
    """
    if kind == "cpu":
        return torch.device("cpu")
    # With CUDA's default of 8 queues, a ninth stream waits behind another.
    os.environ.setdefault("CUDA_DEVICE_MAX_CONNECTIONS", str(MOST_STREAMS))
    if not torch.cuda.is_available():
        raise UserError(
            f"This job needs a GPU, but torch {torch.__version__} finds none that it can use. "
            "Check the driver with `nvidia-smi` and the build with `make install-cuda`, "
            "or set `device: cpu`."
        )
    name = torch.cuda.get_device_name()
    major, minor = torch.cuda.get_device_capability()
    capability = float(f"{major}.{minor}")
    if expected and capability not in expected.values():
        raise UserError(
            f"This job asked for {' or '.join(expected)} but got {name} (compute capability "
            f"{capability}). Correct `gpus` or `select_by` in the profile's cluster.yaml."
        )
    if precision != "fp32" and capability < BF16_CAPABILITY:
        raise UserError(f"{name} has no {precision}. Use an A100 or newer, or `precision: fp32`.")
    check_build({name: capability})
    try:
        torch.ones(8, 8, device="cuda").square().sum().item()
    except RuntimeError as error:
        raise UserError(
            f"{name} cannot run a kernel ({str(error).splitlines()[0]}). "
            "Check the node with `nvidia-smi`; a retry may land on another."
        ) from error
    return torch.device("cuda")


def gpu_name() -> str:
    return torch.cuda.get_device_name()


def free_gpu_bytes() -> int:
    return torch.cuda.mem_get_info()[0]


def room_for(client_bytes: float) -> int:
    """The clients of that size that fit in the GPU's free memory, and at least one."""
    return max(1, int(0.8 * free_gpu_bytes() / client_bytes))  # short jobs may come beside them
