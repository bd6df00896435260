"""The graph path, with a stand-in on the CPU. Like a graph, it repeats kernels and no Python."""

import numpy as np
import pytest
import torch
from federations import make_federation, run_interrupted
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from oneshot_fl.runtime.resume import Resume
from oneshot_fl.training import replay
from oneshot_fl.training.local import train_alone


class Recording(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls, self.replays = [], 0

    def __torch_dispatch__(self, kernel, types, args=(), kwargs=None):
        if kernel is torch.ops.aten._local_scalar_dense.default:
            raise RuntimeError("a graph cannot read a value back")
        self.calls.append((kernel, args, kwargs or {}, kernel(*args, **kwargs or {})))
        return self.calls[-1][-1]

    def capture(self, step):
        with self:
            step()
        return self.replay

    @torch.no_grad()
    def replay(self):
        self.replays += 1
        for kernel, args, kwargs, outputs in self.calls:
            for old, new in zip(*map(tree_leaves, (outputs, kernel(*args, **kwargs))), strict=True):
                if old is not None and old.data_ptr() != new.data_ptr():
                    old.data.copy_(new)


def train(folder, resume=None, **settings):
    federation = make_federation(folder, lr=1e-3, **settings)
    return train_alone(federation, 1, resume or Resume(), lambda *_: None)


def use(monkeypatch, capture):
    monkeypatch.setattr(replay, "wanted", lambda device: True)
    monkeypatch.setattr(replay, "capture", capture)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"norm": "batch", "stem": "cifar", "width": 4, "momentum": 0.9, "freeze": 0.25},
        {"affinity": 5, "layer_lr_decay": 0.9, "weight_decay": 0.1},
    ],
    ids=str,
)
def test_replayed_steps_follow_the_batches_and_the_schedule(tmp_path, monkeypatch, settings):
    eager, graph = train(tmp_path, **settings), Recording()
    use(monkeypatch, graph.capture)
    replayed = train(tmp_path, **settings)
    assert graph.replays == 1 + 3 * 3  # the check, then each epoch's full batches
    np.testing.assert_allclose(replayed["loss"], eager["loss"], rtol=1e-4)
    np.testing.assert_allclose(replayed["checkpoints/test"], eager["checkpoints/test"], atol=1e-3)


def test_the_check_leaves_no_trace_in_a_resumed_run(tmp_path, monkeypatch):
    use(monkeypatch, lambda step: Recording().capture(step))
    settings = {"norm": "batch", "momentum": 0.9}
    resumed = run_interrupted(lambda r: train(tmp_path, r, **settings), tmp_path / "state", 5)
    np.testing.assert_equal(resumed, train(tmp_path, **settings))


def refused(step):
    step()
    raise RuntimeError("operation not permitted when stream is capturing\nmore")


def half_recorded(step):
    graph = Recording()
    graph.capture(step)
    graph.calls = [call for call in graph.calls if "_foreach_sub_" not in str(call[0])]
    return graph.replay


@pytest.mark.parametrize(
    ("capture", "reason"),
    [(refused, "operation not permitted"), (half_recorded, "its result differs")],
)
def test_a_graph_that_fails_is_named_and_not_used(tmp_path, monkeypatch, capsys, capture, reason):
    eager = train(tmp_path)
    use(monkeypatch, capture)
    np.testing.assert_equal(train(tmp_path), eager)
    assert capsys.readouterr().out.count(f"No CUDA graph: {reason}") == 1
