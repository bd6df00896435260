"""`oneshot-fl run`'s display, with a short program in place of Snakemake."""

import os
import signal
import subprocess
import sys

import psutil
import pytest
from checkout import wait_for

from oneshot_fl.plan import events

FOLLOW = """
import sys
from oneshot_fl.cli.follow import follow
sys.exit(follow([sys.executable, "-c", sys.argv[1]], show_text=sys.argv[2] == "True"))
"""
START = """
import sys, time
from oneshot_fl.plan.events import say, send
print("Building DAG", file=sys.stderr)
say("A [bold]notice")
send("start", log="logs/snakemake.log")
send("progress", stage="train client", jobs="1/4 jobs", share=0.25, seconds_left=90)
print("localrule train_client", file=sys.stderr)
"""
END = 'send("end", report="/report.html", table="summary.md")'


def start(folder, program, show_text=False, **env):
    rows = "".join(f"| row{index} | 1 |\n" for index in range(45))
    (folder / "summary.md").write_text(f"| method | accuracy |\n| :-- | --: |\n{rows}\nNotes.")
    command = [sys.executable, "-c", FOLLOW, program, str(show_text)]
    env = os.environ | {"COLUMNS": "100"} | env
    # A shell's background job ignores SIGINT, and so would its children.
    heeding = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    return subprocess.Popen(
        command, cwd=folder, stderr=subprocess.PIPE, text=True, env=env, **heeding
    )


@pytest.mark.parametrize("terminal", ["0", "1"])
def test_a_run_shows_its_stage_and_ends_with_the_table_and_the_report(tmp_path, terminal):
    _, shown = start(tmp_path, START + END, TTY_COMPATIBLE=terminal, TERM="xterm").communicate()
    for text in ("A [bold]notice", "train client", "1/4 jobs", "about 0:01:", "row39", "other 5"):
        assert shown.count(text) >= 1, text
    assert shown.endswith("Report: /report.html\n")
    assert not any(text in shown for text in ("Building", "localrule", "row40"))
    log = (tmp_path / "logs/snakemake.log").read_text()
    assert log == "Building DAG\nlocalrule train_client\n"


@pytest.mark.parametrize(
    ("ending", "show_text", "code"), [("sys.exit(3)", False, 3), (END, True, 0)]
)
def test_the_text_comes_back_on_a_failure_and_with_the_flag(tmp_path, ending, show_text, code):
    process = start(tmp_path, START + ending, show_text)
    _, shown = process.communicate()
    assert process.returncode == code
    assert [shown.count(text) for text in ("Building DAG", "notice", "localrule")] == [1, 1, 1]
    assert ("Report:" in shown) == (code == 0)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL])
def test_a_signal_ends_the_workflow_too(tmp_path, number):
    process = start(tmp_path, START + "time.sleep(600)")
    wait_for((tmp_path / "logs/snakemake.log").exists, "the start")
    (child,) = psutil.Process(process.pid).children()
    process.send_signal(number)
    _, shown = process.communicate()
    assert process.returncode != 0
    if number != signal.SIGKILL:
        assert shown.splitlines()[-1].startswith("Stopped by") and "Traceback" not in shown
        assert process.returncode == 128 + number
    wait_for(lambda: not child.is_running() or child.status() == "zombie", "its end", 60)


def test_the_time_left_follows_the_pace_of_finished_jobs(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(events.time, "monotonic", lambda: now[0])
    jobs = [("train_client", str(index)) for index in range(10)]
    clock = events.Clock(dict.fromkeys(jobs, 10.0))
    clock.start(jobs[0])
    clock.start(jobs[1])
    assert clock.reading()["seconds_left"] == 100 / 2
    now[0] = 55  # far slower than estimated
    clock.finish(jobs[0])
    assert clock.reading() == {
        "stage": "train client", "jobs": "1/10 jobs", "share": 0.1,
        "seconds_left": 90 * (55 + 5) / (10 + 10),
    }  # fmt: skip
