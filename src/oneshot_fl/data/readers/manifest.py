"""Image files that a CSV file lists, with their labels and perhaps their clients and split."""

from collections import defaultdict
from dataclasses import replace

from oneshot_fl.data.layouts import Layout
from oneshot_fl.data.manifest import read_manifest
from oneshot_fl.data.parts import tested_part
from oneshot_fl.data.readers.folders import labelled_source
from oneshot_fl.data.source import Source
from oneshot_fl.data.trees import Tree


def read(tree: Tree, layout: Layout) -> Source:
    manifest = read_manifest(tree.path / layout.files[0], tree.read(layout.files[0]))
    files: dict[str, dict[str, list[str]]] = defaultdict(dict)
    for entry in manifest.entries:
        files[entry.role].setdefault(entry.label, []).append(entry.file)
    tested, notes = tested_part(files)
    test = files[tested] if tested else None
    source = labelled_source(tree, files["train"], test, manifest.problems)
    clients = [entry.client for entry in manifest.entries if entry.client]
    return replace(source, notes=notes, clients=clients or None)
