"""Times the choices that change a GPU's speed, and says how to set those that win."""

import gc
import io
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any
from unittest.mock import patch

import torch

from oneshot_fl.cluster import checkup
from oneshot_fl.cluster.checks import Finding, Findings, Trial
from oneshot_fl.models.build import LAYOUT_SWITCH, is_channels_last_on_gpu
from oneshot_fl.stages.runner import describe
from oneshot_fl.training import replay, server
from oneshot_fl.training.devices import room_for, start_torch
from oneshot_fl.training.federation import Federation

COUNTS = (1, 4, 10, 20)
ENOUGH_CLIENTS = 4  # to compare the other choices on a busy GPU, without building twenty each time
ROUNDS = 2
WORTHWHILE = 1.1  # a smaller gain may be noise
TEACHERS = checkup.FUSEFL | {"model": "resnet18", "width": 64, "clients": 5}
TEACHER_STEPS = 20


@dataclass(frozen=True)
class Way:
    """One way to do a piece of training."""

    settings: dict[str, Any]
    steps: int
    at_once: int = 1
    switches: dict[str, str] = field(default_factory=dict)
    """Environment variables."""
    start: Callable[[Federation, int], checkup.Training] = checkup.client


def images_per_second(way: Way) -> float:
    gc.collect()  # the last way's graphs hold the GPU's memory
    torch.cuda.empty_cache()
    device = start_torch("cuda", way.settings["precision"], 1, {})
    with patch.dict(os.environ, way.switches), redirect_stdout(io.StringIO()):
        federation = checkup.random_federation(way.steps, device, **way.settings)
        starts = [partial(way.start, federation, index) for index in range(way.at_once)]
        return checkup.measure(starts, device, way.steps)[1]


def _timed(ways: Mapping[str, Way]) -> tuple[dict[str, float], str]:
    """The best rate of each way, which is 0 if it fails, and a sentence that lists them."""
    rates, errors = dict.fromkeys(ways, 0.0), {}
    for name in [*ways] * ROUNDS:
        try:
            rates[name] = max(rates[name], images_per_second(ways[name]))
        except Exception as error:  # as when it runs out of memory, which the others may not
            errors[name] = f"failed ({describe(error)})"
    rates |= dict.fromkeys(errors, 0)
    listed = (
        f"{name}: {errors.get(name, f'{rate:,.0f} images/s')}" for name, rate in rates.items()
    )
    return rates, "; ".join(listed) + "."


def _compared(topic: str, ways: Mapping[str, Way], now: str, fix: Callable[[Way], str]) -> Finding:
    """`now` names the way that the run would take."""
    rates, listed = _timed(ways)
    best = max(rates, key=rates.__getitem__)
    if not rates[best]:
        return Finding("warning", topic, f"{listed} Nothing could be compared.")
    if rates[best] < WORTHWHILE * rates[now]:
        return Finding("ok", topic, f"{listed} Keep {now}, as the run has it.")
    return Finding("warning", topic, f"{listed} The run has {now}. {fix(ways[best])}")


def _switch(topic: str, way: Way, variable: str, names: Sequence[str], is_on: bool) -> Finding:
    """`names` are those of the switch's values, 0 and 1."""

    def fix(best: Way) -> str:
        line = f"export {variable}={best.switches[variable]}"
        return f"Run `{line}` in the shell that starts the workflow."

    ways = {name: replace(way, switches={variable: str(i)}) for i, name in enumerate(names)}
    return _compared(topic, ways, names[is_on], fix)


def _clients_at_once(trial: Trial, client: Way, now: int) -> Finding:
    def fix(best: Way) -> str:
        return (
            f"Put `clients_per_job: {best.at_once}` at the top level of your config. "
            "It holds for every study there, so move any with larger steps to another config."
        )

    most = min(trial.clients, room_for(trial.gpu_bytes))
    counts = sorted({now, *(count for count in COUNTS if count <= most)})
    ways = {f"{count} at once": replace(client, at_once=count) for count in counts}
    return _compared("clients on one GPU", ways, f"{now} at once", fix)


def time_choices(trial: Trial, precisions: Sequence[str]) -> Findings:
    """Each is timed with the others as the run has them."""
    settings, precision = trial.settings | {"lr": 1e-4}, trial.settings["precision"]
    shown = ", ".join(f"{key} {value}" for key, value in trial.settings.items())
    yield Finding("note", "choices", f"These are timed on your costliest kind of client: {shown}.")
    now = min(trial.at_once, room_for(trial.gpu_bytes)) if trial.is_limited else trial.at_once
    client = Way(settings, trial.steps, min(now, ENOUGH_CLIENTS))
    yield _clients_at_once(trial, client, now)

    model = checkup.random_federation(0, checkup.CPU, **settings).starting_model(0)
    layouts, is_last = (
        ("channels-first", "channels-last"),
        is_channels_last_on_gpu(model, precision),
    )
    yield _switch("memory layout", client, LAYOUT_SWITCH, layouts, is_last)
    has_graphs = os.environ.get(replay.SWITCH) != "0"
    yield _switch("CUDA graphs", client, replay.SWITCH, ("eager steps", "graphs"), has_graphs)

    topic = f"distilling {TEACHERS['clients']} {TEACHERS['model']} teachers"
    teachers = TEACHERS | {"precision": precision}
    distilling = Way(teachers, TEACHER_STEPS, start=lambda each, _: checkup.generator(each))
    is_stacked = os.environ.get(server.SWITCH) != "0"
    yield _switch(topic, distilling, server.SWITCH, ("one by one", "one batch"), is_stacked)

    if len(precisions) > 1:
        ways = {
            name: replace(client, settings=settings | {"precision": name}) for name in precisions
        }
        caveat = "Another `precision` gives other results, and trains every client again."
        yield Finding("note", "precision", f"{_timed(ways)[1]} {caveat}")
