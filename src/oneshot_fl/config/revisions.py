"""Names the code behind a result: by the revisions that we declare, and by the user's own edits.

Raise a revision when a change alters the numbers of results whose settings are the same. Nothing
else that we change renames a result.
"""

import json
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from oneshot_fl.config.code import edits
from oneshot_fl.config.identity import digest
from oneshot_fl.config.plugin_imports import imported_code
from oneshot_fl.config.registry import PLUGINS, REVISIONS

RELEASED_TOKENS = Path(__file__).with_name("released_tokens.json")
"""Version 0.1.0 named code by digests of its source. Each stands for revision 1, for good."""


@cache
def _released() -> dict[str, str]:
    return dict(json.loads(RELEASED_TOKENS.read_text(encoding="utf-8")))


@dataclass(frozen=True)
class Code:
    """What a job runs."""

    parts: tuple[str, ...]
    """Its rule, and then the built-in parts that its settings pick, such as `method/dense`."""
    shared: tuple[str, ...]
    """The parts that its stage shares with others, such as `training`."""
    modules: tuple[str, ...]
    """Where those begin, for finding the user's edits."""
    plugins: tuple[str, ...]
    """The user's own functions, as keys of `PLUGINS`."""

    def _ours(self, imported: list[str]) -> str:
        kind = " ".join(self.parts)
        first = _released().get(kind) or digest(kind)
        named = (*self.parts, *self.shared, *self.plugins)
        raised = {part: REVISIONS[part] for part in named if REVISIONS.get(part, 1) != 1}
        edited = edits(*self.modules, *imported)
        return digest([first, raised, edited]) if raised or edited else first

    def digest(self) -> str:
        """The part of a result's name that stands for its own code."""
        used = [PLUGINS[key] for key in self.plugins]
        ours = self._ours([module for plugin in used for module in plugin.imports])
        return digest([ours, *(plugin.digest for plugin in used)]) if used else ours

    def indirect_digest(self) -> str:
        """The same, with the user's modules wherever Python finds them, and with their effects."""
        found = [imported_code(place) for key in self.plugins for place in PLUGINS[key].places]
        ours = self._ours([module for _, imports in found for module in imports])
        return digest([ours, *(code for code, _ in found)])

    def now(self) -> str:
        """Both in one, to notice an edit during a run."""
        return digest([self.digest(), self.indirect_digest()]) if self.plugins else self.digest()
