"""Times each kind of work against its plain version. They take turns in one process, on one thread.

`make bench` runs every case, on CUDA if there is one. Name cases to run only those.
On the CPU it counts processor time, so other work on the machine disturbs it less.
"""

import argparse
import contextlib
import gc
import io
import os
import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from unittest.mock import patch

import numpy as np
import ours
import plain
import torch

from oneshot_fl.models.layers import product
from oneshot_fl.store.resume import Resume, yield_control
from oneshot_fl.training import machine, replay, server
from oneshot_fl.training.devices import configure_numerics, gpu_name, open_device
from oneshot_fl.training.streams import run_on_streams


class Bench:
    def __init__(self, device: torch.device, repeats: int) -> None:
        self.device, self.repeats = device, repeats
        self.scale = 8 if device.type == "cuda" else 1  # so that a GPU's turn is not too short

    def images(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        draw, count = np.random.default_rng(0), count * self.scale
        return draw.integers(0, 256, (count, 32, 32, 3), np.uint8), draw.integers(0, 10, count)

    def seconds(self, work: plain.Work) -> float:
        """A work that returns a number has timed itself."""
        clock = time.perf_counter if self.device.type == "cuda" else time.process_time
        start = clock()
        with contextlib.redirect_stdout(log := io.StringIO()):
            result = work()
        if self.device.type == "cuda":
            torch.cuda.synchronize()
        elapsed = result if isinstance(result, float) else clock() - start
        print(
            *(f"  {line}\n" for line in log.getvalue().splitlines() if replay.REFUSAL in line),
            end="",
        )
        return elapsed

    def compare(
        self, title: str, amount: float, works: Mapping[str, plain.Work], most_repeats: int = 99
    ) -> dict[str, float]:
        """Print each one's median rate and range, and its ratio to the first, turn by turn."""
        print(title, flush=True)
        turns = [
            [amount / self.seconds(w) for w in works.values()]
            for _ in range(min(self.repeats, most_repeats) + 1)
        ]
        rates = dict(zip(works, np.array(turns[1:]).T, strict=True))  # the first is a warm-up
        for name, values in rates.items():
            ratios = values / next(iter(rates.values()))
            print(
                f"  {name:<22}{_spread(values, ',.0f'):<30}{_spread(ratios, '.2f', '×')}",
                flush=True,
            )
        return {name: statistics.median(values) for name, values in rates.items()}

    def peak(self, dtype: torch.dtype) -> float:
        """FLOP/s of the best matrix product that torch has here."""
        side = 1024 * self.scale
        matrix = torch.randn(side, side, device=self.device).to(dtype)
        ways = [lambda: matrix @ matrix] + [lambda: product(matrix, matrix)] * matrix.is_cpu
        return 2 * side**3 / min(self.seconds(way) for way in ways * 10)

    def precisions(self) -> list[str]:
        if self.device.type == "cuda":
            is_recent = torch.cuda.is_bf16_supported(including_emulation=False)
            return ["fp32", "tf32", "bf16"] if is_recent else ["fp32"]
        return ["fp32", "bf16"] if torch.cpu._is_avx512_bf16_supported() else ["fp32"]


@contextlib.contextmanager
def _numerics(precision: str, *switched_off: str) -> Iterator[None]:
    """Around a work, or around what builds it. Baselines run in true fp32."""
    configure_numerics(1, tf32=precision == "tf32")
    with patch.dict(os.environ, dict.fromkeys(switched_off, "0")):
        yield
    configure_numerics(1)


def _spread(values: np.ndarray, style: str, unit: str = "") -> str:
    return f"{np.median(values):{style}}{unit} ({values.min():{style}} to {values.max():{style}})"


def _client(bench: Bench, model: str, count: int) -> None:
    data, device = bench.images(count), bench.device
    dtypes = {"fp32": torch.float32} | (
        {"bf16": torch.bfloat16} if "bf16" in bench.precisions() else {}
    )
    federations = {
        name: ours.federation(*data, device, model=model, precision=name) for name in dtypes
    }
    works = {"baseline": plain.client(model, *data, device)}
    works |= {name: ours.client(federation) for name, federation in federations.items()}
    rates = bench.compare(f"A {model} client at batch 16, images/s", len(data[1]), works)
    flops = 6 * ours.multiply_adds(federations["fp32"])
    for name, dtype in dtypes.items():
        peak = bench.peak(dtype)
        print(
            f"  {name} uses {rates[name] * flops / peak:.0%} of a peak of {peak / 1e9:,.0f} GFLOP/s"
        )


def resnet18(bench: Bench) -> None:
    _client(bench, "resnet18", 320)


def resnet50(bench: Bench) -> None:
    _client(bench, "resnet50", 96)


def federation(bench: Bench) -> None:
    """What one GPU gets through. The plain loop trains one client after another."""
    if bench.device.type != "cuda":
        return
    data, device = bench.images(320), bench.device
    works = {"baseline": plain.client("resnet18", *data, device)}
    with _numerics("fp32", replay.SWITCH):
        works["one, eager"] = ours.client(ours.federation(*data, device))
    for name in bench.precisions():
        each = ours.federation(*data, device, precision=name)
        for count in (1, 4, 10, 20):
            works[f"{count} at once, {name}"] = _numerics(name)(ours.clients_together(each, count))
    bench.compare("resnet18 clients at batch 16 on one GPU, images/s", len(data[1]), works, 3)


def turns(bench: Bench) -> None:
    """What the host spends on passing turns, when queuing a step keeps it busy for 100 µs."""
    clients, steps, busy = 20, 250, 1e-4

    def seconds_lost(between_steps: Callable[[], None]) -> float:
        spans = []

        def queue_steps() -> None:
            start = time.thread_time()
            for _ in range(steps):
                between_steps()
                end = time.thread_time() + busy
                while time.thread_time() < end:
                    pass
            spans.append(time.thread_time() - start)

        run_on_streams([queue_steps] * clients, bench.device)
        return statistics.mean(spans) / steps - busy

    print(f"The host's time for the turns of {clients} clients, µs per step")
    for name, way in {"at each step": yield_control, "ours": Resume().save_if_due}.items():
        lost = np.array([1e6 * seconds_lost(way) for _ in range(bench.repeats)])
        print(f"  {name:<22}{_spread(lost, '.0f')}", flush=True)


def regularizers(bench: Bench) -> None:
    data = bench.images(320)
    settings = {
        "none": {},
        "affinity": {"affinity": 0.1},
        "layer_lr_decay": {"layer_lr_decay": 0.9},
        "layer_weight_decay": {"weight_decay": 0.01, "layer_weight_decay": 0.9},
    }
    works = {k: ours.client(ours.federation(*data, bench.device, **v)) for k, v in settings.items()}
    bench.compare("Our resnet18 client with each regularizer, images/s", len(data[1]), works)


def evaluation(bench: Bench) -> None:
    data, device = bench.images(768), bench.device
    works = {"baseline": plain.evaluation(*data, device)}
    for name in bench.precisions():
        work = ours.evaluation(ours.federation(*data, device, precision=name))
        works[name] = _numerics(name)(work)
    bench.compare("Scoring a resnet18 checkpoint, images/s", len(data[1]), works)


def aggregator(bench: Bench) -> None:
    draw, device = np.random.default_rng(0), bench.device
    logits, labels = draw.standard_normal((20, 5000, 10), np.float32), draw.integers(0, 10, 5000)
    works = {"baseline": plain.aggregator(np.concatenate(logits, axis=1), labels, device)}
    works["ours"] = ours.aggregator(logits, labels, 1, device)
    bench.compare("The nn aggregator on 5,000 × 200 inputs, samples/s", len(labels), works)
    print(
        f"  all 300 epochs take {bench.seconds(ours.aggregator(logits, labels, 300, device)):.1f} s"
    )


def fusefl(bench: Bench) -> None:
    data, device, clients, epochs = bench.images(128), bench.device, 5, 4
    width = 16 if device.type == "cpu" else 32
    for augment in ("none", "crop_flip"):
        settings = ours.FUSEFL | {"clients": clients, "augment": augment, "epochs": 2 * epochs}
        settings |= {"width": width, "fusefl.width": width, "fusefl.stages": 2}
        first = ours.federation(data[0][:8], data[1][:8], device, **settings)
        samples = plain.PerImage(*data, augment=augment != "none")
        works = {"baseline": plain.fusefl_stage(samples, clients, width, epochs, device)}
        with contextlib.redirect_stdout(io.StringIO()):
            works["ours"] = ours.fusefl_stage(ours.federation(*data, device, **settings), first)
        title = (
            f"FuseFL's stage 2 of 2, width {width}, {epochs} epochs, augment {augment}, images/s"
        )
        bench.compare(title, epochs * len(data[1]), works)


def _dense(bench: Bench, width: int, batch: int, most_repeats: int) -> None:
    steps, lessons = 3, 10  # as 30 and 100 in the middle of a full-size run
    settings = ours.FUSEFL | {"clients": 5, "width": width, "augment": "none"}
    ways = {"fp32": ("fp32",)}
    if bench.device.type == "cuda":
        ways = {name: (name,) for name in bench.precisions()}
        ways["fp32, no stack"] = "fp32", server.SWITCH
        ways["fp32, no stack, eager"] = "fp32", server.SWITCH, replay.SWITCH
    works = {"baseline": plain.dense_epoch(5, width, batch, steps, lessons, bench.device)}
    for name, way in ways.items():
        with _numerics(*way):
            each = ours.federation(*bench.images(2), bench.device, **settings, precision=way[0])
            works[name] = _numerics(*way)(ours.dense_epoch(each, batch, steps, lessons))
    title = f"A DENSE epoch, width {width}, batch {batch}, augment none, images/s"
    bench.compare(title, (steps + lessons) * batch, works, most_repeats)


def dense(bench: Bench) -> None:
    _dense(bench, 16, 32, bench.repeats)


def dense_full(bench: Bench) -> None:
    """On the CPU, a turn at this width takes over a minute even at an eighth of the batch."""
    _dense(bench, 64, 32 * bench.scale, bench.repeats if bench.device.type == "cuda" else 2)


CASES = [resnet18, resnet50, federation, regularizers, evaluation, aggregator, fusefl, dense]
CASES += [dense_full, turns]


def main() -> None:
    cases = {case.__name__: case for case in CASES}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(cases)}")
    parser.add_argument("--repeats", type=int, default=7)
    options = parser.parse_args()
    if unknown := set(options.cases) - cases.keys():
        parser.error(f"there is no case {min(unknown)}; choose from {', '.join(cases)}")

    gc.freeze()  # as a job does
    configure_numerics(1)
    machine.keep_freed_memory()  # for the baselines too, which gain from it
    device = open_device("cuda" if torch.cuda.is_available() else "cpu", "fp32", {})
    print(gpu_name() if device.type == "cuda" else machine.cpu_name(), "torch", torch.__version__)
    for name in options.cases or cases:
        cases[name](Bench(device, options.repeats))


if __name__ == "__main__":
    main()
