"""Errors that users can fix. They are printed without a traceback."""

from pathlib import Path


class UserError(ValueError):
    """Bad input or a bad environment. The message names the cause and the fix."""


class DivergedError(UserError):
    """Training that reached NaN or infinity."""


class DamagedFileError(UserError):
    """A stored file that is cut off, or that this package did not write."""


class DamagedResultError(DamagedFileError):
    """A file in the store's format that fails its own checks."""

    def __init__(self, path: Path, detail: object) -> None:
        super().__init__(
            f"{path} is cut off or damaged ({detail}). "
            "Run the workflow again to recompute it, or get another copy of it."
        )
        self.path = path
