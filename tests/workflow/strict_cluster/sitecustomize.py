"""Takes flock from every Python process, and freezes the job that the file `freeze` names."""

import fcntl
import gc
import os
import sys
import time
from pathlib import Path

NOTES = Path(os.environ["NOTES"])


def no_flock(*_):
    raise OSError(524, "Unknown error 524")


def freeze_when_its_attempt_starts(event, arguments):
    if event == "os.rename" and str(arguments[1]).endswith("attempt.json"):
        freeze = NOTES / "freeze"
        if freeze.exists() and freeze.read_text() in str(arguments[1]):
            (NOTES / "frozen").write_text(os.environ["SLURM_JOB_ID"])
            time.sleep(3600)


gc.set_threshold(50_000)  # as in tests/startup, which this file hides
fcntl.flock = no_flock
if "SLURM_JOB_ID" in os.environ:
    sys.addaudithook(freeze_when_its_attempt_starts)
