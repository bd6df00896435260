"""Decides which of a study's special cases hold for a run."""

from collections.abc import Callable
from contextlib import suppress

from oneshot_fl.config.keys import DEFAULTS, Values
from oneshot_fl.config.root import SpecialCase
from oneshot_fl.errors import UserError


def matching(
    cases: list[SpecialCase], cell: Values, resolve: Callable[[Values], Values]
) -> list[SpecialCase]:
    """`cell` has every setting, and `method`. `resolve` gives the run that some changes lead to.

    A setting that is left at its default also has the value which that comes to, as an unset
    `image_size` comes to 32. What one case sets is never the condition of another.
    """
    plain = [case for case in cases if holds(case, cell)]
    changed = settings_of(plain)
    left_open = {
        key
        for case in cases
        for key in case.where.keys() & DEFAULTS.keys()
        if cell[key] == DEFAULTS[key] and key not in changed
    }
    with suppress(UserError):  # the run reports it, if no case mends it
        if left_open:
            used = resolve(changed)
            resolved = cell | {key: used[key] for key in left_open & used.keys()}
            return [case for case in cases if holds(case, cell, resolved)]
    return plain


def holds(case: SpecialCase, *readings: Values) -> bool:
    return all(any(cell[key] in values for cell in readings) for key, values in case.where.items())


def settings_of(cases: list[SpecialCase]) -> Values:
    return {key: value for case in cases for key, value in case.set.items()}
