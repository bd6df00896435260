"""Names a result by what it is: a readable slug, and a hash of its settings."""

import hashlib
import json
import re
from functools import cache
from pathlib import Path

from oneshot_fl.config.keys import BUILT_IN_DEFAULTS, Values
from oneshot_fl.config.run_settings import RunSettings

FIRST_DEFAULTS = Path(__file__).with_name("first_defaults.json")


@cache
def first_defaults() -> Values:
    return dict(json.loads(FIRST_DEFAULTS.read_text(encoding="utf-8")))


def digest(value: object, length: int = 12) -> str:
    text = json.dumps(value, sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:length]


def result_name(settings: Values, slug: list[object]) -> str:
    """Defaults stay out of the hash, so that a release which adds a setting renames nothing.

    They are the defaults as first shipped, so an edited one counts. A plug-in's always count.
    """
    first, usual = first_defaults(), BUILT_IN_DEFAULTS
    telling = {k: v for k, v in settings.items() if k not in usual or v != first.get(k, usual[k])}
    words = [re.sub(r"[^a-z0-9_.]+", "_", str(word).lower()).strip("._")[:24] for word in slug]
    return "-".join([*filter(None, words), digest(telling)])


def model_slug(run: RunSettings) -> list[object]:
    model = run.model.model if "model" in run else ""
    start = run.model.weights.partition(":")[0].rpartition("/")[2] if "weights" in run else ""
    return [model, start.removeprefix(model)]


def split_slug(run: RunSettings) -> list[object]:
    split = run.split
    dealt = [f"m{split.clients}", f"a{split.alpha:g}" if "alpha" in run else split.partition]
    return [*(dealt if "partition" in run else []), f"s{split.seed}"]


def run_name(run: RunSettings, *words: str) -> str:
    return result_name(run, [*words, run.data.dataset, *model_slug(run), *split_slug(run)])
