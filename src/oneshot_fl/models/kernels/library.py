"""Compiles this folder's C files once per machine, and says where they apply."""

import ctypes
import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

import platformdirs
import torch
from torch import Tensor
from torch.utils._python_dispatch import is_in_torch_dispatch_mode

from oneshot_fl.errors import UserError
from oneshot_fl.store.files import atomic_path

_FLAGS = "-O2 -ftree-vectorize -ffp-contract=fast -fno-math-errno -mfma -shared -fPIC"
_VECTORS = {"AVX2": "-mavx2", "AVX512": "-mavx512f -mavx512bw -mprefer-vector-width=512"}
_BF16 = "-DBF16 -mavx512bf16"

CAPABILITY = torch.backends.cpu.get_cpu_capability()
# With AMX, torch's own bf16 products run on units that these kernels do not use.
SUITS_BF16 = torch.cpu._is_avx512_bf16_supported() and not torch.cpu._is_amx_tile_supported()


def _build(command: list[str], sources: list[Path]) -> ctypes.CDLL:
    """A kept build is named by all that shapes it, since a cluster's nodes share one cache."""
    version = subprocess.run([command[0], "--version"], capture_output=True, check=False).stdout
    recipe = command, version, platform.platform(), [source.read_bytes() for source in sources]
    name = f"kernels-{hashlib.sha256(repr(recipe).encode()).hexdigest()[:16]}.so"
    kept = platformdirs.user_cache_path("oneshot-fl") / name
    with suppress(OSError):
        return ctypes.CDLL(str(kept))
    with tempfile.TemporaryDirectory() as folder:
        built = Path(folder, name)
        subprocess.run([*command, "-o", built, *sources], check=True)
        with suppress(OSError, UserError), atomic_path(kept) as copy:  # a home may be read-only
            shutil.copy(built, copy)
        return ctypes.CDLL(str(built))


@cache
def compiled(capability: str, bf16: bool) -> ctypes.CDLL | None:
    flags = f"{_FLAGS} {_VECTORS[capability]} {_BF16 if bf16 else ''}".split()
    try:
        command = [*shlex.split(os.environ.get("CC") or "cc"), *flags]
        return _build(command, sorted(Path(__file__).parent.glob("[!.]*.c")))
    except (OSError, ValueError, subprocess.CalledProcessError) as error:
        print(
            f"No CPU kernels, so torch's slower ones run: {error}. "
            "Install gcc, or name a C compiler in CC.",
            file=sys.stderr,
        )
        return None


def is_traced() -> bool:
    """Whatever counts or records torch's operators would miss a kernel's work."""
    return torch.compiler.is_compiling() or torch.jit.is_tracing() or is_in_torch_dispatch_mode()


def takes(*tensors: Tensor, bf16: bool = False) -> bool:
    return (
        CAPABILITY in _VECTORS
        and (not bf16 or (SUITS_BF16 and CAPABILITY == "AVX512"))
        and not is_traced()
        and all(each.is_cpu and each.dtype == torch.float32 for each in tensors)
        and torch.get_num_threads() == 1  # the kernels have no threads of their own
        and os.environ.get("ONESHOT_FL_CPU_KERNELS") != "0"
        and compiled(CAPABILITY, bf16) is not None
    )


def call(name: str, *arguments: Tensor | int | float | ctypes.Array, bf16: bool = False) -> None:
    """A tensor goes as its address, an int as int64_t and a float as float."""
    getattr(compiled(CAPABILITY, bf16), name)(*map(_for_c, arguments))


def _for_c(value: Tensor | int | float | ctypes.Array) -> object:
    if isinstance(value, Tensor):
        return ctypes.c_void_p(value.data_ptr())
    if isinstance(value, int):
        return ctypes.c_int64(value)
    return ctypes.c_float(value) if isinstance(value, float) else value
