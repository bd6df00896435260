"""How a running workflow tells `oneshot-fl run` where it stands.

An event is a marked line of JSON among Snakemake's own text. Without a listener, only
messages for the user are printed.
"""

import json
import os
import sys
import time
from collections.abc import Mapping
from typing import Any

LISTENING, MARK = "ONESHOT_FL_EVENTS", "\x1eoneshot-fl "
LEAST_SECONDS = 2  # what any job takes to start
PRIOR_SHARE = 0.1

JobName = tuple[str, str]
"""A rule, and the job's name under it."""


def send(event: str, **fields: Any) -> None:
    if LISTENING in os.environ:
        line = MARK + json.dumps({"event": event, **fields}, default=str)
        sys.stderr.write(f"{line}\n")
        sys.stderr.flush()


def say(message: str) -> None:
    if LISTENING in os.environ:
        send("say", message=message)
    else:
        print(message, file=sys.stderr, flush=True)


class Clock:
    """Weighs jobs by their estimated seconds, and learns the true pace from those that finish."""

    def __init__(self, seconds: Mapping[JobName, float]) -> None:
        self._seconds = {job: max(LEAST_SECONDS, value) for job, value in seconds.items()}
        self._total, self._started = sum(self._seconds.values()), time.monotonic()
        self._running: set[JobName] = set()
        self._done, self._jobs_done, self._most_at_once = 0.0, 0, 1

    def start(self, job: JobName) -> None:
        self._running.add(job)
        self._most_at_once = max(self._most_at_once, len(self._running))

    def stop(self, job: JobName) -> None:
        self._running.discard(job)

    def finish(self, job: JobName) -> None:
        self.stop(job)
        self._done += self._seconds[job]
        self._jobs_done += 1

    def reading(self) -> dict[str, Any]:
        prior = PRIOR_SHARE * self._total  # or the first short jobs would set the pace
        elapsed = time.monotonic() - self._started + prior / self._most_at_once
        longest = max(self._running, key=self._seconds.__getitem__, default=("", ""))
        return {
            "stage": longest[0].replace("_", " "),
            "jobs": f"{self._jobs_done}/{len(self._seconds)} jobs",
            "share": self._done / self._total,
            "seconds_left": (self._total - self._done) * elapsed / (self._done + prior),
        }
