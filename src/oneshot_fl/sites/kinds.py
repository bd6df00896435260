"""Which kind of sample a path holds, or a model takes."""

from pathlib import Path

from oneshot_fl.data.detect import is_vectors
from oneshot_fl.sites.images import ImageSet
from oneshot_fl.sites.rows import RowSet
from oneshot_fl.sites.samples import SampleSet, Settings, read_options
from oneshot_fl.sites.texts import TextSet

KINDS: dict[str, type[SampleSet]] = {kind.noun: kind for kind in (ImageSet, RowSet, TextSet)}


def kind_at(path: Path, reading: Settings) -> type[SampleSet]:
    if (options := read_options(reading)).text:
        return TextSet
    return RowSet if is_vectors(path, reading.get("format"), options) else ImageSet
