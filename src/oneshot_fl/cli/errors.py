"""Mistakes that users can fix end a command in a few lines."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from oneshot_fl.errors import UserError


@contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except UserError as error:
        sys.exit(f"Error: {error}")
