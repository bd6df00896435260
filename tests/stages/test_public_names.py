"""Plug-ins that import only `oneshot_fl.api` give the numbers of built-in methods."""

import numpy as np
from checkout import ROOT, tiny
from pipeline import results, run_plan

from oneshot_fl.config.load import parse_config
from oneshot_fl.plan.plan import Plan
from oneshot_fl.store.results import Result

RELAY = ROOT / "examples/relay.py"
PLUGIN = """
import torch

from oneshot_fl import api


@api.register_method("rounds", gets="samples", settings=api.RoundSettings)
def rounds(federation, settings, resume):
    trainer = federation.trainer()
    accuracies = api.train_in_rounds(federation, trainer, settings, resume, "rounds.lr")
    return api.outcome_of_rounds(federation, trainer, accuracies)


@api.register_method("moved", gets="models", needs=["same_start"])
def moved(server):
    start, mean = server.start.state_dict(), server.teachers.mean_weights()
    assert any(not torch.equal(start[name], mean[name]) for name in start)
    return server.outcome(server.start)


@api.register_method("noise", gets="models", settings=api.StudentSettings)
def noise(server, settings, resume):
    pool, side = api.Pool.empty(server, 16), server.image_size

    class Noise(api.TransferSet):
        synthesis_steps = 1

        def synthesize(self, epoch, step):
            pool.add(0, server.noise((16, 3, side, side), "images", epoch).sigmoid(), "noise.lr")

        def student_batches(self, epoch, skip):
            return pool.student_batches(16, 8, range(skip, 2), epoch)

    adam = api.Adam(server.student.parameters())
    curves = api.distil(server, Noise(), adam, settings, resume, name="noise")
    return api.outcome_of_student(server, curves)
"""


def run(folder, plugin, methods, **override):
    top = {
        "results_dir": folder,
        "plugins": [str(plugin)],
        "studies": {"mine": {"methods": methods}},
    }
    config = tiny(top, model="mlp", image_size=16, same_init=True, **override)
    return dict(zip(methods, results(run_plan(Plan(parse_config(config)))), strict=True))


def same_weights(*stored):
    first, second = (Result(each.path.with_name("final.safetensors")).under("") for each in stored)
    return first.keys() == second.keys() and all(np.array_equal(first[k], second[k]) for k in first)


def test_the_manuals_relay_is_plain_training_where_there_is_one_client(tmp_path):
    manual = (ROOT / "docs/own_method.md").read_text().split("```py\n")[1].partition("```")[0]
    assert RELAY.read_text().endswith(manual)
    own = {"clients": 1, "schedule": "constant", "epochs": 3, "relay.laps": 3}
    found = run(tmp_path, RELAY, ["relay", "central"], **own)
    assert same_weights(found["relay"], found["central"])
    relay = run(tmp_path, RELAY, ["relay"], **{"relay.laps": 3})["relay"].info
    assert (relay["rounds"], relay["upload_bytes"]) == (6, 6 * relay["model_bytes"])
    assert 4 * relay["deployed_size"]["parameters"] == relay["model_bytes"]


def test_rounds_distillation_and_the_shared_start_have_public_names(tmp_path):
    (plugin := tmp_path / "own_methods.py").write_text(PLUGIN)
    own = {"rounds.rounds": 2, "fedavg.rounds": 2, "noise.epochs": 2, "noise.lr": 1e-3}
    found = run(tmp_path, plugin, ["rounds", "fedavg", "moved", "noise"], **own)
    assert same_weights(found["rounds"], found["fedavg"])
    assert found["noise"]["curve/test_accuracy/step"].tolist() == [0, 1, 2]
    unmoved = run(tmp_path, plugin, ["fedavg_oneshot"], lr=1e-30)["fedavg_oneshot"]
    assert np.array_equal(found["moved"]["predictions"], unmoved["predictions"])
