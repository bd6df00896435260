from types import SimpleNamespace

import pytest

from oneshot_fl.data import messages


@pytest.mark.parametrize(("interval", "log"), [(0, "Work 1/4\nWork 4/4\n"), (60, "")])
def test_progress_in_a_log_is_rare_plain_lines(monkeypatch, capsys, interval, log):
    monkeypatch.setenv("TTY_INTERACTIVE", "0")
    monkeypatch.setattr(messages, "LOG_EVERY_SECONDS", interval)
    with messages.Progress("Work", 4) as progress:
        progress.advance()
        assert [*messages.track("ab", "Inner work")] == ["a", "b"]
        progress.advance(3)
    assert capsys.readouterr().err == log


def test_a_resumed_job_logs_its_first_and_last_status_and_the_time_left(monkeypatch, capsys):
    monkeypatch.setattr(messages, "time", SimpleNamespace(monotonic=lambda: 6.0 * epoch))
    epoch = 0
    progress = messages.Progress("epoch", 9)
    for epoch in range(6, 10):
        progress.update(epoch, f"loss {10 - epoch}")
    lines = ["epoch 6/9: loss 4", "epoch 8/9: loss 2, 0:00:06 left", "epoch 9/9: loss 1"]
    assert capsys.readouterr().err.splitlines() == lines


def test_a_terminal_gets_a_bar_that_ends_with_a_failing_loop(monkeypatch, capsys):
    monkeypatch.setenv("TTY_INTERACTIVE", "1")
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    with pytest.raises(ZeroDivisionError):
        [1 / number for number in messages.track([1, 0], "Work")]
    assert "50%" in capsys.readouterr().err
    messages.Progress("epoch", 1).update(1, "loss 0")
    assert capsys.readouterr().err == "epoch 1/1: loss 0\n"


def test_a_long_list_says_how_many_it_leaves_out():
    assert messages.some_of(list("abcde"), 2) == "a, b, and 3 more"
