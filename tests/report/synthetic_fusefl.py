"""FuseFL's studies as config.yaml expands them, with planted numbers in place of training."""

import zlib

import numpy as np
from checkout import ROOT
from report.synthetic import predicted

from oneshot_fl.config.datasets import BUILT_IN
from oneshot_fl.config.load import load_config
from oneshot_fl.methods.probe import PROBED
from oneshot_fl.plan.studies import expand_studies
from oneshot_fl.report.collect import collect_metrics
from oneshot_fl.store.results import save_result

STUDIES = ["datasets", "depths", "probes", "ablation", "spurious", "costs"]
STUDIES = [f"fusefl_{name}" for name in STUDIES]
METHOD = {"fedavg_oneshot": -30, "feddf": -16, "dafl": -12, "adi": -10, "dense": -6}
METHOD |= {"isolated": -25, "coboosting": -4, "fedavg": 20, "central": 30}
LOST_PER_STAMPED_CLIENT = {"isolated": 6, "average": 3}


def planted(method, settings):
    """The ensemble has 60 at α = 0.1. Calibration adds 8, and fusion 2 more or else 1."""
    value = 60 + 20 * (settings.get("alpha", 0.1) - 0.1) + METHOD.get(method, 0)
    value += {90: 1, 91: -3, 92: 2}[settings["seed"]]
    lost = LOST_PER_STAMPED_CLIENT.get(method, 0)
    if method == "fusefl":
        fused, calibrated = settings["fusefl.stages"] > 1, settings["fusefl.calibrate"]
        value += 8 * calibrated + fused * (1 + calibrated)
        value -= 5 * (settings["fusefl.adapter"] == "average") + (settings["model"] == "mixed")
        lost = 1.5 if fused else 2.25
    noise = zlib.crc32(repr([method, settings]).encode()) % 100 / 1000
    return value - lost * settings.get("spurious_clients", 0) + noise


def _probes(settings):
    depth, fused = np.array(PROBED), {None: 0, 1: 0.25, 8: 1}[settings.get("fusefl.stages")]
    shift = settings["seed"] - 91
    curves = {
        "input_information": 0.1 - 0.005 * depth - 0.02 * fused + 0.001 * shift,
        "label_information": 1.5 - 0.05 * depth + 0.3 * fused + 0.02 * shift,
        "separability": 40.0 + 2 * depth + 7 * fused + shift,
    }
    return {
        f"curve/{name}/{part}": values
        for name, curve in curves.items()
        for part, values in (("step", depth), ("value", curve))
    }


def _store(path, run):
    method, settings = run.method, run.settings
    upload = {"fusefl": 45e6, "fedavg": 22e9, "isolated": 0}.get(method, 225e6)
    info = {"accuracy": planted(method, settings), "classes": list("0123456789"), "seconds": 1}
    info |= {"upload_bytes": upload, "download_bytes": 270e6 * (method == "fusefl"), "rounds": 1}
    whole = BUILT_IN[run.columns["dataset"]]
    info |= {"train_size": whole.train, "test_size": whole.test, "devices": ["Test CPU"]}
    arrays = {"class_counts": np.full((settings.get("clients", 1), 10), 1000)}
    arrays |= predicted(info["accuracy"], whole.test)
    save_result(path, arrays | (_probes(settings) if method == "probe" else {}), info)


def make_studies(results, names=STUDIES, missing=lambda run: None, **override):
    config = load_config([ROOT / "config/config.yaml"], {"run": names, "override": override})
    for name, study in expand_studies(config).items():
        rows = []
        for index, run in enumerate(study.runs):
            path = results / "runs" / name / f"{index}.safetensors"
            if not (reason := missing(run)):
                _store(path, run)
            described = {"columns": run.columns, "settings": run.settings}
            rows.append(described | {"result": str(path), "missing": reason})
        collect_metrics(name, study.axes, rows, results / name)
