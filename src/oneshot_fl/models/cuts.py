"""Where FuseFL cuts a ResNet into modules. Imports no torch.

Positions are those of ResNet-18, whose units are 0 (the stem), 1 to 8 (blocks) and 9 (pooling).
"""

from itertools import pairwise

from oneshot_fl.models.architectures import ARCHITECTURES

CUTS = {1: (), 2: (4,), 4: (0, 4, 6), 8: (0, 1, 2, 3, 5, 7, 8)}


def units_through(model: str, position: int) -> int:
    """How many units of `model` come before a cut after `position`.

    An odd position is the first block of its group and an even one the last, so that every depth
    is cut at the same resolution and channels.
    """
    if position == 0:
        return 1
    blocks = ARCHITECTURES[model].blocks
    group, is_last = divmod(position - 1, 2)
    return 1 + sum(blocks[:group]) + (blocks[group] if is_last else 1)


def module_spans(model: str, stages: int) -> list[slice]:
    """Each module's units. With one block per group, a module may have none."""
    ends = [units_through(model, position) for position in CUTS[stages]]
    return [slice(start, end) for start, end in pairwise([0, *ends, None])]


def stage_epochs(epochs: int, stages: int, stage: int) -> range:
    return range(epochs * stage // stages, epochs * (stage + 1) // stages)
