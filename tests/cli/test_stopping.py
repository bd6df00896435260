"""Signals end a command in one line, and no command replaces a file unasked."""

import signal

import pytest
import typer
from planning import command
from typer.testing import CliRunner

from oneshot_fl.cli.arguments import Commands
from oneshot_fl.errors import UserError
from oneshot_fl.store.files import atomic_path, check_output


@pytest.mark.parametrize(
    ("number", "cause"), [(signal.SIGINT, "Ctrl-C"), (signal.SIGTERM, "SIGTERM")]
)
def test_a_signal_leaves_one_line_and_no_partial_file(tmp_path, number, cause):
    app = typer.Typer(cls=Commands, callback=lambda: None)

    @app.command()
    def write():
        with atomic_path(tmp_path / "site.safetensors") as temporary:
            temporary.write_text("half")
            signal.raise_signal(number)

    before = signal.signal(number, handler := lambda *_: None)
    result = CliRunner().invoke(app, ["write"])
    assert signal.signal(number, before) is handler
    assert (result.exit_code, result.output) == (128 + number, f"Stopped by {cause}.\n")
    assert not any(tmp_path.iterdir())


def test_an_output_that_exists_needs_force(tmp_path):
    (labels := tmp_path / "labels.csv").write_text("corrected")
    check_output(tmp_path / "new" / "labels.csv", force=False)
    check_output(labels, force=True)
    with pytest.raises(UserError, match=r"labels\.csv exists.*--force"):
        check_output(tmp_path / "other.csv", labels, force=False)
    with pytest.raises(UserError, match="is a folder"):
        check_output(tmp_path, force=True)
    with pytest.raises(UserError, match="not a folder that you can write to"):
        check_output(labels / "inside.csv", force=True)


def test_init_replaces_an_edited_config_only_by_force(tmp_path):
    (config := tmp_path / "config.yaml").write_text("run: [mine]")
    assert "Kept" in command("init", tmp_path) and config.read_text() == "run: [mine]"
    assert "Kept" not in command("init", tmp_path, "--force") and "studies" in config.read_text()
