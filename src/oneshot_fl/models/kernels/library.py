"""Compiles this folder's C files, and says where they apply."""

import ctypes
import os
import shlex
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

import torch
from torch import Tensor
from torch.utils._python_dispatch import is_in_torch_dispatch_mode

# The tiles are sized for AVX2's registers. With AVX-512, oneDNN has twice their width.
SUITS_CPU = torch.backends.cpu.get_cpu_capability() == "AVX2"
_FLAGS = "-O2 -ftree-vectorize -ffp-contract=fast -fno-math-errno -mavx2 -mfma -shared -fPIC"


@cache
def compiled() -> ctypes.CDLL | None:
    """Built anew by each process, so no stale or foreign build is ever loaded."""
    sources = sorted(Path(__file__).parent.glob("[!.]*.c"))
    try:
        with tempfile.TemporaryDirectory() as folder:
            compiler, built = shlex.split(os.environ.get("CC") or "cc"), Path(folder, "kernels.so")
            subprocess.run([*compiler, *_FLAGS.split(), "-o", built, *sources], check=True)
            return ctypes.CDLL(str(built))
    except (OSError, ValueError, subprocess.CalledProcessError) as error:
        print(
            f"No CPU kernels, so torch's slower ones run: {error}. "
            "Install gcc, or name a C compiler in CC.",
            file=sys.stderr,
        )
        return None


def is_watched() -> bool:
    """Whatever counts or records torch's operators would miss a kernel's work."""
    return torch.compiler.is_compiling() or torch.jit.is_tracing() or is_in_torch_dispatch_mode()


def takes(*tensors: Tensor) -> bool:
    return (
        SUITS_CPU
        and not is_watched()
        and all(each.is_cpu and each.dtype == torch.float32 for each in tensors)
        and torch.get_num_threads() == 1  # the kernels have no threads of their own
        and not torch.is_autocast_enabled("cpu")
        and os.environ.get("ONESHOT_FL_CPU_KERNELS") != "0"
        and compiled() is not None
    )


def call(name: str, *arguments: Tensor | int | float | ctypes.Array) -> None:
    """A tensor goes as its address, an int as int64_t and a float as float."""
    getattr(compiled(), name)(*map(_for_c, arguments))


def _for_c(value: Tensor | int | float | ctypes.Array) -> object:
    if isinstance(value, Tensor):
        return ctypes.c_void_p(value.data_ptr())
    if isinstance(value, int):
        return ctypes.c_int64(value)
    return ctypes.c_float(value) if isinstance(value, float) else value
