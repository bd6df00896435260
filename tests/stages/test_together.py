"""Clients that share one process, on the CPU and on the stand-in device."""

import gc
import json
import os
import random
import signal
import sys
import weakref
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from backbones import write_transformer
from checkout import tiny, wait_for
from pipeline import run_plan
from reference import CPU
from stand_in import CUDA, stand_in

from oneshot_fl.config.load import parse_config
from oneshot_fl.models.build import LAYOUT_SWITCH
from oneshot_fl.plan.plan import Plan
from oneshot_fl.plan.submissions import plan_submissions
from oneshot_fl.stages.job import Job
from oneshot_fl.stages.together import in_one_process, run_together
from oneshot_fl.store import resume
from oneshot_fl.store.locks import try_lock
from oneshot_fl.store.results import Result
from oneshot_fl.store.resume import Resume, this_thread, yield_control
from oneshot_fl.training import devices, replay, streams
from oneshot_fl.training.federation import Federation
from oneshot_fl.training.streams import run_on_streams, yield_while_busy


def planned(folder, device="cpu", skipped="train_client", **more):
    """Three clients, once all before the `skipped` rule has run."""
    settings = {"clients": 3, "model": "cnn", "batch_size": 8, "epochs": 3, "momentum": 0.9} | more
    config = tiny({"results_dir": folder}, {"defaults": None} if more else {}, **settings)
    plan = run_plan(Plan(parse_config(config)), skipped_rules=[skipped])
    submissions = plan_submissions(plan, None, device, folder)["train_client"].values()
    return [
        {"job": each.job, "log": str(folder / f"{index}.log"), "at_once": 3, "gpu_bytes": 0}
        for index, each in enumerate(submissions)
    ]


def folder_of(member):
    return Job.from_plain(member["job"]).folder


def stored(member):
    files = sorted(folder_of(member).path.glob("*.safetensors"))
    return {file.name: Result(file).under("") for file in files}


def log(member):
    return Path(member["log"]).read_text()


@contextmanager
def printing_to_files():
    """As outside pytest, where `print` follows the process's own output."""
    kept = {number: os.dup(number) for number in (1, 2)}
    with (
        open(1, "w", closefd=False) as output,
        open(2, "w", closefd=False) as errors,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setattr(sys, "stdout", output)
        patch.setattr(sys, "stderr", errors)
        try:
            yield
        finally:
            gc.unfreeze()
            for number, file in kept.items():
                os.dup2(file, number)


def run(members):
    with printing_to_files():
        return in_one_process(members)


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    members = planned(tmp_path_factory.mktemp("alone"), skipped="ensemble_checkpoints")
    return [stored(member) for member in members]


@pytest.fixture(autouse=True)
def in_the_cpus_layout(monkeypatch):
    """In the other one, the stand-in rounds differently."""
    monkeypatch.setenv(LAYOUT_SWITCH, "1")


@pytest.fixture
def at_epoch(monkeypatch):
    """Maps a client and an epoch to what happens as that epoch starts. A turn is one step."""
    monkeypatch.setattr(resume, "TURN_SECONDS", 0)
    events, batch_order = {}, Federation.batch_order

    def eventful(federation, client, epoch):
        events.pop((client, epoch), lambda: None)()
        return batch_order(federation, client, epoch)

    monkeypatch.setattr(Federation, "batch_order", eventful)
    return events


def test_clients_together_store_the_bits_that_they_would_alone(tmp_path, alone, at_epoch):
    members, order = planned(tmp_path), []
    at_epoch |= {(c, e): lambda c=c, e=e: order.append((e, c)) for c in range(3) for e in (0, 1)}
    assert run(members) == [False] * 3
    assert order[:3] == [(0, 0), (0, 1), (0, 2)]  # all began before any had finished an epoch
    np.testing.assert_equal([stored(member) for member in members], alone)
    for member, files in zip(members, alone, strict=True):
        assert log(member).count("epoch 3/3") == log(member).count("Finished") == 1
        assert f"epoch 3/3: loss {files['result.safetensors']['loss'][-1]:.4f}" in log(member)


@pytest.mark.slow
def test_so_do_clients_that_fine_tune_with_dropout(tmp_path):
    write_transformer(vit := tmp_path / "vit")
    config = json.loads((vit / "config.json").read_text()) | {"hidden_dropout_prob": 0.3}
    (vit / "config.json").write_text(json.dumps(config))
    lora = {"model": "from_weights", "weights": str(vit), "finetune": "lora", "epochs": 2}
    lora |= {"width": None, "momentum": None}
    apart = planned(tmp_path / "apart", skipped="ensemble_checkpoints", **lora)
    members = planned(tmp_path / "together", **lora)
    assert run(members) == [False] * 3
    assert any("lora_B" in name for name in stored(members[0])["final.safetensors"])
    np.testing.assert_equal([*map(stored, members)], [*map(stored, apart)])


def test_a_member_that_ends_or_fails_lets_go_of_its_model(tmp_path, at_epoch, monkeypatch):
    members, models, alive = planned(tmp_path), weakref.WeakValueDictionary(), []
    starting_model, save_weights = Federation.starting_model, Job.save_weights

    def noted(federation, client):
        models[client] = model = starting_model(federation, client)
        model.itself = [model]  # as a trainer and its graphs are
        return model

    def saving(job, *given, **more):
        alive.append(set(models))
        save_weights(job, *given, **more)

    monkeypatch.setattr(Federation, "starting_model", noted)
    monkeypatch.setattr(Job, "save_weights", saving)
    at_epoch[1, 1] = lambda: 1 / 0
    assert run(members) == [False, True, False]
    assert alive[0] == {0, 2} and len(alive[-1]) == 1


def test_on_a_gpu_each_has_its_own_stream_and_one_that_fails_loses_no_other(
    tmp_path, alone, at_epoch
):
    members = planned(tmp_path, "cuda")
    at_epoch[1, 1] = lambda: 1 / 0
    with stand_in() as graphs, printing_to_files(), pytest.raises(SystemExit):
        run_together(members, str(tmp_path / "all.log"))
    assert "1 of 3 clients did not finish" in (tmp_path / "all.log").read_text()
    assert ["ZeroDivisionError" in log(member) for member in members] == [False, True, False]
    assert len({graph.stream for graph in graphs}) == 3
    assert all(set(graph.replayed_on) == {graph.stream} for graph in graphs)

    with stand_in(), printing_to_files():
        run_together(members, str(tmp_path / "all.log"))
    assert ["An earlier attempt" in log(member) for member in members] == [True, False, True]
    for member, files in zip(members, alone, strict=True):
        assert "No CUDA graph" not in log(member)
        assert Result(folder_of(member).result).info["provenance"]["clients_at_once"] == 3
        for name, weights in files["final.safetensors"].items():
            np.testing.assert_allclose(
                stored(member)["final.safetensors"][name], weights, atol=1e-5
            )


@pytest.mark.parametrize(("number", "stops"), [(signal.SIGTERM, True), (signal.SIGUSR1, False)])
def test_a_signal_saves_them_all(tmp_path, alone, at_epoch, number, stops):
    members = planned(tmp_path)

    def send():
        os.kill(os.getpid(), number)
        wait_for(lambda: this_thread.runner.signals, "the signal")

    at_epoch[1, 1] = send
    assert run(members) == [stops] * 3
    assert [log(member).count("Saved the state") for member in members] == [1] * 3
    assert run(members) == [False] * 3
    assert ["Resuming from" in log(member) for member in members] == [stops] * 3
    np.testing.assert_equal([stored(member) for member in members], alone)


def test_those_that_do_not_fit_follow_on_the_same_streams_largest_first(
    tmp_path, alone, at_epoch, monkeypatch
):
    members, events = [each | {"gpu_bytes": 1e9} for each in planned(tmp_path, "cuda")], []
    split = Job.from_plain(members[0]["job"]).input("split")
    sizes = np.bincount(split["owners"][split["held"] == 0])
    largest, middle, smallest = np.argsort(-sizes, kind="stable")
    members = [members[client] for client in (smallest, largest, middle)]
    for client in range(3):
        at_epoch[client, 0] = partial(events.append, ("starts", client))
        at_epoch[client, 2] = partial(events.append, ("last epoch", client))
    monkeypatch.setattr(devices, "free_gpu_bytes", lambda: 3e9)
    with stand_in() as graphs:
        assert run(members) == [False] * 3
    assert events[:2] == [("starts", largest), ("starts", middle)]
    assert events[2][0] == "last epoch" and ("starts", smallest) in events[3:]
    assert len({graph.stream for graph in graphs}) == 2
    for member, client in zip(members, (smallest, largest, middle), strict=True):
        assert log(member).count("Finished") == 1
        for name, weights in alone[client]["final.safetensors"].items():
            found = stored(member)["final.safetensors"][name]
            np.testing.assert_allclose(found, weights, atol=1e-5)


def test_after_a_stop_no_waiting_client_starts(tmp_path, alone, at_epoch):
    members = [member | {"at_once": 2} for member in planned(tmp_path)]

    def send():
        os.kill(os.getpid(), signal.SIGTERM)
        wait_for(lambda: this_thread.runner.signals, "the signal")
        at_epoch.clear()

    at_epoch |= {(client, 1): send for client in range(3)}
    assert run(members) == [True] * 3
    started = [member for member in members if Path(member["log"]).exists()]
    assert [log(member).count("Saved the state") for member in started] == [1, 1]
    assert run(members) == [False] * 3
    np.testing.assert_equal([stored(member) for member in members], alone)


@pytest.fixture
def clock(monkeypatch):
    """It stands still unless a test moves it."""
    clock = SimpleNamespace(now=0.0)
    clock.monotonic = lambda: clock.now
    for module in (streams, resume):
        monkeypatch.setattr(module, "time", clock)
    return clock


def test_a_turn_lasts_several_quick_steps_and_each_counts_only_its_own_time(clock):
    order, seconds, step = "", {}, 0.4 * resume.TURN_SECONDS

    def task(name, steps):
        nonlocal order
        own = Resume()
        for _ in range(steps):
            own.save_if_due()
            order += name
            clock.now += step
        seconds[name] = own.seconds

    assert run_on_streams([partial(task, "a", 8), partial(task, "b", 4)], CPU) == [None, None]
    assert order == "aaabbbaaabaa"
    assert seconds == pytest.approx({"a": 8 * step, "b": 4 * step})


def test_a_signal_does_not_wait_for_the_end_of_a_turn(clock):
    def task():
        with (own := Resume()).handling_signals():
            os.kill(os.getpid(), signal.SIGTERM)
            wait_for(lambda: this_thread.runner.signals, "the signal")
            own.save_if_due()

    errors = run_on_streams([task, task], CPU, [signal.SIGTERM])
    assert [type(error) for error in errors] == [resume.Stopped] * 2


def test_one_whose_stream_is_busy_lets_the_others_queue_their_steps(clock):
    order = []

    def first():
        replay.replayed(torch.neg, [], CUDA, "Steps")(torch.ones(2, device=CUDA))
        yield_while_busy(CUDA)
        order.append("read back")

    with stand_in():
        assert run_on_streams([first, lambda: order.append("queued")], CUDA) == [None, None]
    assert order == ["queued", "read back"]


def test_the_others_train_while_one_waits_for_its_lock(tmp_path, alone, at_epoch):
    members = planned(tmp_path)
    lock, order = try_lock(folder_of(members[0]).lock), []
    at_epoch[2, 2] = lambda: (lock.close(), order.append("released"))
    at_epoch[0, 0] = lambda: order.append("started")
    assert (run(members), order) == ([False] * 3, ["released", "started"])
    np.testing.assert_equal([stored(member) for member in members], alone)


def test_each_draws_the_random_numbers_that_it_would_alone():
    def draws(seed, into):
        random.seed(seed), np.random.seed(seed), torch.manual_seed(seed)
        for _ in range(3):
            yield_control()
            into += [random.random(), np.random.rand(), float(torch.rand(()))]

    expected, found = ([[], []] for _ in range(2))
    draws(0, expected[0]), draws(1, expected[1])
    errors = run_on_streams([lambda s=s: draws(s, found[s]) for s in (0, 1)], CPU)
    assert (errors, found) == ([None, None], expected)


def test_each_keeps_a_state_of_its_own_in_the_gpus_generator():
    def note(states):
        for _ in range(2):
            states.add(torch.cuda.default_generators[0].state)
            yield_control()

    with stand_in():
        note(outer := set())
        first, second = set(), set()
        assert run_on_streams([lambda: note(first), lambda: note(second)], CUDA) == [None, None]
        note(outer)
    assert len(outer | first | second) == len(outer) + len(first) + len(second) == 3
