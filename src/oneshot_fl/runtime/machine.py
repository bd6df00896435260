"""Facts about this machine, for a result's provenance, and one tweak to it."""

import ctypes
import platform
import re
import sys
from contextlib import suppress
from pathlib import Path

import oneshot_fl

_PACKAGES = ("torch", "torchvision", "numpy", "safetensors", "PIL")
FEATURE_CACHE_BYTES = 8 * 10**9  # the most that a job spends on keeping frozen features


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
