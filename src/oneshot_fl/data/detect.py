"""Which format a path holds."""

from pathlib import Path

from oneshot_fl.errors import UserError


def detect_format(name: str, path: Path, format: str | None) -> str:
    if not path.exists():
        raise UserError(f"datasets.{name}.path is {path}, which does not exist. Correct the path.")
    if not ((path / "train").is_dir() and (path / "test").is_dir()):
        raise UserError(f"datasets.{name}.path is {path}, which lacks train/ and test/ folders.")
    return "folders"
