"""This machine's CPU, memory and GPUs, and the sharing of those GPUs. Imports no torch."""

import ctypes
import itertools
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import oneshot_fl
from oneshot_fl.store.locks import try_lock

_PACKAGES = ("torch", "torchvision", "numpy", "safetensors", "PIL", "transformers", "timm", "peft")
FEATURE_CACHE_BYTES = 8 * 10**9  # the most that a job spends on keeping frozen features
MOST_STREAMS = 32  # torch has no more, nor has CUDA more queues
BF16_CAPABILITY = 8.0  # and that of tf32. Below it, torch emulates the one and ignores the other.


def cpu_name() -> str:
    with suppress(OSError):
        if found := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()):
            return f"{found[1]} CPU"
    return f"{platform.processor() or platform.machine()} CPU"


def versions() -> dict[str, str]:
    """The versions of the packages that this process computed with."""
    loaded = {name: sys.modules[name].__version__ for name in _PACKAGES if name in sys.modules}
    return {"oneshot_fl": oneshot_fl.__version__, "python": platform.python_version(), **loaded}


def keep_freed_memory() -> None:
    """Stop glibc from returning each step's buffers to the system, only to fault them in again."""
    trim_threshold, mmap_threshold = -1, -3
    with suppress(AttributeError, OSError):  # another C library
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(trim_threshold, 256 * 2**20)
        mallopt(mmap_threshold, 32 * 2**20)


def visible_gpus() -> list[str]:
    if not shutil.which("nvidia-smi"):
        return []
    query = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
    listing = subprocess.run(query, capture_output=True, text=True, check=False)
    if listing.returncode:
        return []
    if (chosen := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [name.strip() for name in chosen.split(",") if name.strip() not in ("", "-1")]
    return listing.stdout.split()


@contextmanager
def least_busy_gpu(kind: str = "jobs") -> Iterator[None]:
    """Narrow CUDA_VISIBLE_DEVICES to the GPU that runs the fewest of this user's jobs of a kind.

    Snakemake counts GPUs but assigns none. Seats are lock files, taken a row at a time.
    """
    gpus = visible_gpus()
    if len(gpus) < 2:
        yield
        return
    seats = Path(tempfile.gettempdir()) / f"oneshot-fl-gpus-{os.getuid()}" / kind
    for row in itertools.count():
        for gpu in gpus:
            if seat := try_lock(seats / f"{gpu.replace('/', '-')}.{row}"):
                os.environ["CUDA_VISIBLE_DEVICES"] = gpu
                with seat:
                    yield
                return
