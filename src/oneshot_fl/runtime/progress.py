"""Progress lines for a log file."""

import time
from datetime import timedelta

_SECONDS_BETWEEN_LINES = 10


class Progress:
    def __init__(self, unit: str, total: int) -> None:
        self.unit, self.total = unit, total
        self._last: tuple[float, int] | None = None

    def update(self, done: int, note: str) -> None:
        now, left = time.monotonic(), ""
        if self._last is not None and done < self.total:
            then, done_then = self._last
            if now - then < _SECONDS_BETWEEN_LINES:
                return
            seconds = (now - then) / (done - done_then) * (self.total - done)
            left = f", {timedelta(seconds=round(seconds))} left"
        self._last = now, done
        print(f"{self.unit} {done}/{self.total}: {note}{left}", flush=True)
