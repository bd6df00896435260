"""Tiny-ImageNet. Its test/ has no labels, so its val/ is the test set."""

from collections import defaultdict
from posixpath import basename, join

from oneshot_fl.data.layouts import Layout
from oneshot_fl.data.messages import some_of
from oneshot_fl.data.readers.folders import images_by_class, labelled_source
from oneshot_fl.data.source import Source
from oneshot_fl.data.trees import Tree, without_sidecars

_ANNOTATIONS = "val_annotations.txt"


def read(tree: Tree, layout: Layout) -> Source:
    problems: list[str] = []
    train = images_by_class(tree, join(layout.root, "train"), problems, known="_boxes.txt")
    test = _validation_images(tree, join(layout.root, "val"), problems)
    return labelled_source(tree, train, test, problems)


def _validation_images(tree: Tree, folder: str, problems: list[str]) -> dict[str, list[str]]:
    """By class and name, so that the official and the rearranged forms give equal arrays."""
    annotated = _annotations(tree, folder, problems)
    found: dict[str, dict[str, str]] = defaultdict(dict)
    unlabelled = []
    for file in without_sidecars(list(tree.walk(folder))):
        *parents, name = file.removeprefix(f"{folder}/").split("/")
        # Scripts sort images into val/<class>/, val/<class>/images/ or val/images/<class>/.
        label = next((part for part in parents if part != "images"), annotated.get(name))
        if label is None:
            unlabelled.append(file)
        else:
            found[label][name] = file  # one that was copied, not moved, counts once

    if unlabelled:
        problems.append(
            f"Images with no class folder and no line in {_ANNOTATIONS}: {some_of(unlabelled)}. "
            "Extract the archive again."
        )
    if missing := sorted(set(annotated).difference(*found.values())):
        problems.append(
            f"Images that {_ANNOTATIONS} lists but that are missing: {some_of(missing)}. "
            "Extract the archive again."
        )
    return {label: sorted(found[label].values(), key=basename) for label in sorted(found)}


def _annotations(tree: Tree, folder: str, problems: list[str]) -> dict[str, str]:
    if _ANNOTATIONS not in tree.listing(folder)[1]:
        return {}
    text = tree.read_download(join(folder, _ANNOTATIONS)).decode(errors="replace")
    rows = [line.split() for line in text.splitlines()]
    if short := [row[0] for row in rows if len(row) == 1]:
        problems.append(f"Lines of {_ANNOTATIONS} with no class: {some_of(short)}.")
    return {row[0]: row[1] for row in rows if len(row) > 1}
