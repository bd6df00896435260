"""A stand-in for a CUDA device, which computes on the CPU and refuses what CUDA would.

Within `stand_in()`, a tensor that is moved to "cuda" is marked, and says that it is there. An
operator refuses to mix it with a CPU tensor, and a graph refuses all that waits for the device.
A graph repeats kernels and no Python. Kernels never overlap, so it shows no race and no speed.
"""

import gc
import inspect
import threading
from contextlib import ExitStack, contextmanager
from itertools import count
from unittest.mock import patch

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only

CUDA, aten = torch.device("cuda"), torch.ops.aten
_READS = {aten._local_scalar_dense, aten.equal, aten.nonzero, aten.masked_select, aten.bincount}
_READS |= {aten._unique2, aten.unique_dim}
_INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
_QUERIES = {"device": CUDA, "is_cuda": True, "is_cpu": False}


class Stream:
    _ids = count()

    def __init__(self):
        self.stream_id, self.is_busy = next(self._ids), False

    def query(self):
        """After a replay, it is done the second time that it is asked."""
        was_busy, self.is_busy = self.is_busy, False
        return not was_busy

    def wait_stream(self, other):
        assert isinstance(other, Stream)


class _Thread(threading.local):
    stream = DEFAULT = Stream()
    target = None  # whether the call in progress was told to put its result on the device
    nearby = False  # whether it was given a tensor that is there


class _Device:
    graphs, capturing, sync_debug_mode = [], None, 0


_thread = _Thread()


def _tensors(*values):
    flat = []
    for value in values:
        if isinstance(value, Tensor):
            flat.append(value)
        elif isinstance(value, list | tuple):
            flat += _tensors(*value)
    return flat


def _is_there(tensor):
    return hasattr(tensor.untyped_storage(), "on_device")


def _mark(result):
    for tensor in _tensors(result):
        tensor.untyped_storage().on_device = True
    return result


def _crosses(what, waits=True):
    if _Device.capturing or (waits and _Device.sync_debug_mode):
        raise RuntimeError(f"{what} within a step")


@contextmanager
def _setting(owner, **values):
    before = {name: getattr(owner, name) for name in values}
    for name, value in values.items():
        setattr(owner, name, value)
    try:
        yield
    finally:
        for name, value in before.items():
            setattr(owner, name, value)


class _Calls(TorchFunctionMode):
    """Says where a tensor is, and turns requests for "cuda" into marks."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = function.__name__, dict(kwargs or {})
        nearby = any(map(_is_there, _tensors(args, *kwargs.values())))
        if name == "__get__" and nearby and function.__self__.__name__ in _QUERIES:
            return _QUERIES[function.__self__.__name__]
        if name in ("to", "cpu", "cuda"):
            return _moved(*args, **kwargs) if name == "to" else _moved(args[0], name)
        if nearby and name in ("numpy", "__array__"):
            raise TypeError("can't convert a cuda tensor to numpy")
        if nearby and name == "tolist":
            _crosses("a read back to the host")
        if nearby and name == "__deepcopy__":
            with _disable_current_modes():
                return _mark(function(*args, **kwargs))
        target = None
        if kwargs.get("device") is not None and name != "_parse_to":
            target = torch.device(kwargs["device"]).type == "cuda"
            kwargs["device"] = "cpu" if target else kwargs["device"]
        with _setting(_thread, target=target, nearby=nearby):
            result = function(*args, **kwargs)
        if name in ("tensor", "new_tensor", "as_tensor") and (target or nearby):
            _crosses("a copy from the host")
            _mark(result)
        return result


def _moved(tensor, *args, copy=False, **kwargs):
    device, dtype, non_blocking, layout = torch._C._nn._parse_to(*args, **kwargs)
    if args and isinstance(args[0], Tensor) and _is_there(args[0]):
        device = CUDA
    target = _is_there(tensor) if device is None else device.type == "cuda"
    if moves := target != _is_there(tensor):
        _crosses("a copy from the host" if target else "a read back to the host", not non_blocking)
    with _setting(_thread, target=target):
        layout = layout or torch.preserve_format
        return tensor.to(dtype=dtype or tensor.dtype, copy=copy or moves, memory_format=layout)


class _Kernels(TorchDispatchMode):
    """Checks each operator's arguments, marks its results, and records it for a graph."""

    def __torch_dispatch__(self, kernel, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        with torch._C.DisableTorchFunction():
            given = _tensors(args, *kwargs.values())
            there = [_is_there(tensor) for tensor in given]
            if any(there):
                _check(kernel.overloadpacket, given, there)
            result = kernel(*args, **kwargs)
            if kernel.is_view:
                return result
            on_device = any(there) if given else _thread.nearby
            if _thread.target is not None:
                on_device = _thread.target
            if on_device and not kernel._schema.is_mutable:
                _mark(result)
            if on_device and _Device.capturing:  # a CPU scalar is built in, as a number is
                kept = tree_map_only(Tensor, lambda t: t if _is_there(t) else t.clone(), args)
                _Device.capturing.calls.append((kernel, kept, kwargs, result))
            return result


def _check(operator, given, there):
    if operator in _READS or (
        operator is aten.index and any(index.dtype == torch.bool for index in given[1:])
    ):
        _crosses("a read back to the host")
    if operator is aten.copy_ and not all(there):
        _crosses("a copy from the host" if there[0] else "a read back to the host")
    elif any(tensor.ndim and not is_there for tensor, is_there in zip(given, there, strict=True)):
        if operator not in _INDEXING or not there[0]:
            raise RuntimeError(f"{operator} was given a tensor that is left on the CPU")
        _crosses("a copy from the host")
    elif operator.__name__.endswith("_") and not there[0]:
        raise RuntimeError(f"{operator} writes to a tensor that is left on the CPU")


class Graph:
    def __init__(self):
        self.calls, self.stream, self.replayed_on = [], None, []
        _Device.graphs.append(self)

    def replay(self):
        self.replayed_on.append(_thread.stream)
        _thread.stream.is_busy = True
        with torch._C.DisableTorchFunction(), _disable_current_modes(), torch.no_grad():
            for kernel, args, kwargs, outputs in self.calls:
                results = tree_leaves(kernel(*args, **kwargs))
                for old, new in zip(tree_leaves(outputs), results, strict=True):
                    if old is not None and old.data_ptr() != new.data_ptr():
                        old.data.copy_(new)


def _capturing(graph, stream):
    assert stream is not _Thread.DEFAULT, "the default stream cannot capture"
    assert _Device.capturing is None, "one capture at a time"
    graph.stream = stream
    return _setting(_Device, capturing=graph)


class _Generator:
    """Its numbers come from the CPU's generator. Only which state is in use is followed."""

    def __init__(self, state):
        self.state = state

    def graphsafe_get_state(self):
        return _Generator(self.state)

    def graphsafe_set_state(self, other):
        self.state = other.state

    def clone_state(self):
        return _Generator(object())


def _set_sync_debug_mode(mode):
    _Device.sync_debug_mode = {"default": 0, "error": 2}.get(mode, mode)


_FUNCTIONS = {
    "is_available": lambda: True,
    "current_device": lambda: 0,
    "get_device_name": lambda: "a stand-in",
    "get_device_capability": lambda: (9, 0),
    "mem_get_info": lambda: (2**34, 2**34),
    "synchronize": lambda: _crosses("a wait for the device"),
    "current_stream": lambda: _thread.stream,
    "default_stream": lambda: _Thread.DEFAULT,
    "stream": lambda stream: _setting(_thread, stream=stream),
    "graph": _capturing,
    "get_sync_debug_mode": lambda: _Device.sync_debug_mode,
    "set_sync_debug_mode": _set_sync_debug_mode,
    "get_rng_state": lambda device: None,
    "set_rng_state": lambda state, device: None,
}


def _with_signature_of(real, function):
    signature = inspect.signature(real)

    def checked(*args, **kwargs):
        signature.bind(*args, **kwargs)
        return function(*args, **kwargs)

    return checked


@contextmanager
def stand_in():
    """Yields the graphs that get made. Threads that start within it have the device too."""
    run, autocast, grouped = threading.Thread.run, torch.autocast, torch.nn.utils.clip_grad
    group = grouped._group_tensors_by_device_and_dtype

    def run_with_device(thread):
        with _Calls(), _Kernels():
            run(thread)

    def group_by_device(lists):
        return {(lists[0][0].device, dtype): value for (_, dtype), value in group(lists).items()}

    cuda = {k: _with_signature_of(getattr(torch.cuda, k), f) for k, f in _FUNCTIONS.items()}
    cuda |= {"Stream": Stream, "CUDAGraph": Graph, "default_generators": [_Generator(object())]}
    with ExitStack() as stack:
        for context in (
            patch.multiple(torch.cuda, **cuda),
            patch.object(torch, "autocast", lambda _, *args, **kw: autocast("cpu", *args, **kw)),
            patch.object(grouped, "_group_tensors_by_device_and_dtype", group_by_device),
            patch.object(threading.Thread, "run", run_with_device),
            patch("oneshot_fl.training.devices.check_build"),
            _setting(_Device, graphs=[]),
            _Calls(),
            _Kernels(),
        ):
            stack.enter_context(context)
        gc.freeze()  # or each capture's collection walks all of torch
        stack.callback(gc.unfreeze)
        yield _Device.graphs
