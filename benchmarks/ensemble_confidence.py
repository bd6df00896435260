"""Prints the accuracy and mean confidence of small ensembles, given CIFAR-10 in class folders.

python benchmarks/ensemble_confidence.py cifar10/train
"""

import os
import shutil
import sys
import tempfile
from pathlib import Path

from oneshot_fl import api

OVERLAPPING = [
    {"cat": 40, "dog": 10, "bird": 6},
    {"dog": 30, "deer": 20, "bird": 14},
    {"horse": 30, "cat": 10},
]
ALIKE = [dict.fromkeys(["frog", "ship", "horse", "truck"], 15)] * 2
DISJOINT = [{"airplane": 25, "deer": 25}, {"automobile": 25, "dog": 25}]
FEDERATIONS = {"overlapping": (OVERLAPPING, 128), "alike": (ALIKE, 64), "disjoint": (DISJOINT, 64)}

# From the last files on: the constants were fitted on the first.
unused = {folder.name: sorted(folder.iterdir()) for folder in Path(sys.argv[1]).iterdir()}
with tempfile.TemporaryDirectory() as temporary:
    os.environ["XDG_STATE_HOME"] = temporary
    for name, (sites, side) in FEDERATIONS.items():
        root, files = Path(temporary, name), []
        for number, counts in enumerate(sites):
            for label, count in counts.items():
                for part, size in ((str(number), count), ("new", 2 * count)):
                    (root / part / label).mkdir(parents=True, exist_ok=True)
                    for _ in range(size):
                        shutil.copy(unused[label].pop(), root / part / label)
            options = {"kind": "model", "exact": True, "image_size": side}
            files.append(api.contribute(root / str(number), root / f"{number}.st", **options).path)
        model = api.combine(files, root / "model.st")
        chosen = api.predict(model.path, root / "new")
        plain = api.predict(api.combine(files, model.path, temperature=1).path, root / "new")
        print(
            f"{name}: accuracy {(chosen['label'] == chosen['true_label']).mean():.1%}, confidence "
            f"{chosen['confidence'].mean():.1%}, or {plain['confidence'].mean():.1%} untempered",
            flush=True,
        )
