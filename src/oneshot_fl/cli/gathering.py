"""Gathers results folders and archives into one folder, from which a report is drawn."""

import json
import shutil
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from oneshot_fl.cli.archive import copy_plugin_figures, unpack
from oneshot_fl.cli.redraw import find_studies
from oneshot_fl.config.load import merge
from oneshot_fl.papers.catalog import CHOICES, read_choices
from oneshot_fl.report.joining import join_study
from oneshot_fl.report.study import CollectedStudy
from oneshot_fl.store.files import write_text


def gather(sources: Sequence[Path], scratch: Path) -> Path:
    """Studies of one name are joined. A later source's look and targets win."""
    together, parts = scratch / "results", defaultdict[str, dict[str, CollectedStudy]](dict)
    choices: dict[str, Any] = {"figures": {}, "targets": {}}
    for number, source in enumerate(sources):
        folder = unpack(source, scratch / str(number) / source.name) if source.is_file() else source
        own = read_choices(folder)
        for name, study in find_studies(folder, own["studies"]).items():
            parts[name][str(source)] = study
        choices["figures"] = merge(choices["figures"], own["figures"])
        choices["targets"] |= own["targets"]
        copy_plugin_figures(own["targets"], folder, together)
    for name, found in parts.items():
        if len(found) == 1:
            shutil.copytree(next(iter(found.values())).folder, together / name)
            continue
        join_study(found, together / name)
        for file in together.glob("figures/*"):  # a plug-in drew it from one part alone
            if choices["targets"][file.stem].get("study") == name:
                file.unlink()
    write_text(together / CHOICES, json.dumps(choices | {"studies": list(parts)}))
    return together
