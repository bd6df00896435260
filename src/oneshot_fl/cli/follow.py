"""`oneshot-fl run`: Snakemake behind a progress bar."""

import ctypes
import json
import math
import os
import signal
import subprocess
import sys
import threading
import time
from collections import deque
from contextlib import ExitStack
from datetime import timedelta
from pathlib import Path
from typing import IO, Any

from rich.console import Console
from rich.markdown import Markdown
from rich.progress import BarColumn, Progress, ProgressColumn, Task, TimeElapsedColumn
from rich.text import Text

from oneshot_fl.cli.errors import exit_stopped
from oneshot_fl.plan.events import LISTENING, MARK

LINES_ON_FAILURE, TABLE_ROWS, SECONDS_BETWEEN_LINES = 100, 40, 10
_SIGNAL_ON_PARENT_DEATH = 1
_ENDING_SIGNALS = {signal.SIGINT, signal.SIGTERM}


def _time_left(seconds: float) -> str:
    if seconds < 1:
        return "longer than expected"
    return f"about {timedelta(seconds=round(seconds))} left"


class _Countdown(ProgressColumn):
    def render(self, task: Task) -> Text:
        left = _time_left(task.fields["ends"] - time.monotonic())
        return Text("" if task.finished else left, "progress.remaining")


class Follower:
    """Sends Snakemake's text to a log, and shows its events."""

    def __init__(self, resources: ExitStack, show_text: bool) -> None:
        self.resources, self.show_text = resources, show_text
        self.console = Console(stderr=True, markup=False, highlight=False, emoji=False)
        self.text: deque[str] = deque()
        self.log: IO[str] | None = None
        self.ending: dict[str, Any] | None = None
        self.bar: Progress | None = None
        self.stopped_by: int | None = None
        """The signal that asked the run to stop. What fails after that is only logged."""
        self._last_line = -math.inf

    def read(self, line: str) -> None:
        text, _, event = line.partition(MARK)
        if self.show_text:
            sys.stderr.write(text)
        elif text:
            self.text.append(text)
        if self.log:
            self.log.write(text)
        if event and not self.stopped_by:
            fields = json.loads(event)
            getattr(self, f"_on_{fields.pop('event')}")(**fields)

    def _on_say(self, message: str) -> None:
        self.console.print(message, soft_wrap=True)

    def _on_start(self, log: str) -> None:
        Path(log).parent.mkdir(parents=True, exist_ok=True)
        self.log = self.resources.enter_context(Path(log).open("w", 1, "utf-8"))  # noqa: SIM115
        self.log.writelines(self.text)
        self.text = deque(self.text, LINES_ON_FAILURE)
        self.console.print(f"Snakemake's log: {log}", soft_wrap=True)
        if self.console.is_terminal and not self.show_text:
            columns = "{task.description:<20}", BarColumn(20), "{task.fields[jobs]}"
            self.bar = Progress(*columns, TimeElapsedColumn(), _Countdown(), console=self.console)
            self.bar.add_task("", total=1, jobs="", ends=0)
            self.resources.enter_context(self.bar)

    def _on_progress(self, stage: str, jobs: str, share: float, seconds_left: float) -> None:
        now = time.monotonic()
        if self.bar:
            (task,) = self.bar.tasks
            stage = "done" if math.isclose(share, 1) else stage or task.description
            ends, share = now + seconds_left, round(share, 6)
            self.bar.update(task.id, description=stage, completed=share, jobs=jobs, ends=ends)
        elif math.isclose(share, 1) and not self.show_text:
            self.console.print(f"100% done, {jobs}")
        elif stage and now - self._last_line >= SECONDS_BETWEEN_LINES and not self.show_text:
            self._last_line = now
            self.console.print(f"{share:4.0%} {stage}, {jobs}, {_time_left(seconds_left)}")

    def _on_end(self, **ending: Any) -> None:
        self.ending = ending

    def conclude(self, succeeded: bool) -> None:
        if not (succeeded and (self.ending or self.log)):  # a failure, a dry run or the like
            sys.stderr.writelines(self.text)
            if self.log:
                self.console.print(f"Snakemake's whole log: {self.log.name}", soft_wrap=True)
            return
        if not self.log:
            self.console.print("Nothing to be done: everything is up to date.")
        for file in (self.ending or {}).get("files", ()):
            self.console.print(file, soft_wrap=True)
        if self.ending and self.ending["report"]:
            self._show_table(Path(self.ending["table"]))
            self.console.print(f"Report: {self.ending['report']}", soft_wrap=True)

    def _show_table(self, path: Path) -> None:
        if not path.exists():  # the report was the only target
            return
        lines = path.read_text(encoding="utf-8").splitlines()
        if cut := [i for i, line in enumerate(lines) if line.startswith("|")][2 + TABLE_ROWS :]:
            lines[cut[0] : cut[-1] + 1] = ["", f"The report has the other {len(cut)} rows."]
        needed = max((len(line) for line in lines if line.startswith("|")), default=0) + 20
        self.console.width = max(self.console.width, needed)  # or it would cut names short
        self.console.print(Markdown("\n".join(lines), hyperlinks=False))


def _pass_on_signals(process: subprocess.Popen, follower: Follower) -> None:
    while True:
        received = signal.sigwaitinfo(_ENDING_SIGNALS)
        follower.stopped_by = received.si_signo
        # The terminal's Ctrl-C has no sender. Snakemake got it too, and needs time to clean up.
        if received.si_pid:
            process.send_signal(received.si_signo)


def follow(command: list[str], *, show_text: bool) -> int:
    """Run Snakemake, and return its exit code. It ends when this process is killed."""
    process = subprocess.Popen(
        command,
        env=os.environ | {LISTENING: "1"},
        stderr=subprocess.PIPE,
        errors="replace",
        preexec_fn=lambda: ctypes.CDLL(None).prctl(_SIGNAL_ON_PARENT_DEATH, signal.SIGKILL),
    )
    signal.pthread_sigmask(signal.SIG_BLOCK, _ENDING_SIGNALS)
    with process, ExitStack() as resources:
        follower = Follower(resources, show_text)
        threading.Thread(target=_pass_on_signals, args=[process, follower], daemon=True).start()
        for line in process.stderr or ():
            follower.read(line)
    if follower.stopped_by:
        exit_stopped(follower.stopped_by, "The same command carries on from here.")
    follower.conclude(succeeded=process.returncode == 0)
    return process.returncode if process.returncode >= 0 else 128 - process.returncode
