"""Errors that users can fix. They are printed without a traceback."""


class UserError(ValueError):
    """Bad input or a bad environment. The message names the cause and the fix."""


class DamagedFileError(UserError):
    """A stored file that is cut off, or that this package did not write."""
