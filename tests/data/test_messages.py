import pytest

from oneshot_fl.data import messages


@pytest.mark.parametrize(("interval", "log"), [(0, "Work: 25%\nWork: 100%\n"), (60, "")])
def test_progress_in_a_log_is_rare_plain_lines(monkeypatch, capsys, interval, log):
    monkeypatch.setenv("TTY_INTERACTIVE", "0")
    monkeypatch.setattr(messages, "LOG_EVERY_SECONDS", interval)
    with messages.progress("Work", 4) as advance:
        advance(1)
        advance(3)
    assert capsys.readouterr().err == log


def test_a_long_list_says_how_many_it_leaves_out():
    assert messages.some_of(list("abcde"), 2) == "a, b, and 3 more"
