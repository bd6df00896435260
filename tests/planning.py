"""Calls the commands that plan in this process, and fills a store without training."""

import zlib

import numpy as np
import yaml
from typer.testing import CliRunner

from oneshot_fl.cli import app
from oneshot_fl.cli.arguments import config_from_arguments
from oneshot_fl.plan.plan import Plan
from oneshot_fl.store.results import save_result


def command(*words, fails=False):
    done = CliRunner(env={"COLUMNS": "200"}).invoke(app, [*map(str, words)], catch_exceptions=False)
    assert (done.exit_code != 0) == fails, done.output
    return done.output


def saved(path, config):
    path.write_text(yaml.safe_dump(config, sort_keys=False), encoding="utf-8")
    return path


def planned(*files):
    return Plan(config_from_arguments([*files], [], []))


def pretend_to_run(jobs, **provenance):
    """Each job gets a result with arbitrary numbers, and its spare link."""
    for job in jobs:
        random, steps = np.random.default_rng(zlib.crc32(job.name.encode())), np.arange(1, 6)
        arrays = {}
        for curve in ("client_loss", "client_accuracy", "ensemble_accuracy"):
            arrays |= {f"curve/{curve}/step": steps, f"curve/{curve}/value": random.random(5)}
        info = {"accuracy": 50 + 30 * random.random(), "classes": ["a", "b"]}
        info |= {"fingerprint": job.name, "made_from": {}}
        facts = {"settings": job.settings, "device": "Test CPU", "job_seconds": 1}
        save_result(job.folder.result, arrays, info | {"provenance": facts | provenance})
        job.folder.spare.hardlink_to(job.folder.result)
