"""Levels of folders above the images: splits, clients and classes, in any order."""

from collections import Counter
from collections.abc import Iterator, Sequence
from posixpath import join

from oneshot_fl.config.reading import ReadOptions
from oneshot_fl.data.entries import Entry, Listing, merged_listing, without_sidecars
from oneshot_fl.data.messages import some_of
from oneshot_fl.data.parts import assign_roles, composed, role_of
from oneshot_fl.data.trees import Tree, named_as_image
from oneshot_fl.errors import UserError


def list_by_levels(tree: Tree, parts: dict[str, str], reading: ReadOptions) -> Listing:
    """`levels` describes what is inside each of the `parts`, which are folders by role."""
    levels: Sequence[str] = reading.levels or []
    found, shallow = [], []
    for role, top in parts.items():
        for file in without_sidecars(list(tree.walk(top))):
            folders = file.removeprefix(top).lstrip("/").split("/")[:-1]
            if len(folders) >= len(levels):
                found.append((file, role, dict(zip(levels, map(composed, folders), strict=False))))
            elif named_as_image(file):
                shallow.append(file)
    for level in ("class", "client"):
        if {"train", "test"} <= {role_of(named.get(level, "")) for *_, named in found}:
            raise UserError(
                f"In {tree.path}, `levels` takes the folders for training and testing for "
                f"a {level} each. Call their level `split`."
            )
    by = "split" if "split" in levels or not reading.splits else "client"
    roles = assign_roles((named[by] for *_, named in found if by in named), reading.splits)
    entries, unknown = [], set()
    for file, part, named in found:
        role = roles.get(named[by], "") if by in named else part
        if role:
            client = named.get("client") if role == "train" else None
            entries.append(Entry(named["class"], file, client, role, named.get("client")))
        else:
            unknown.add(named[by])
    problems = []
    if shallow:
        problems.append(
            f"Images with fewer than {len(levels)} folders above them: {some_of(shallow)}. "
            "Move them, or correct `levels`."
        )
    if unknown:
        problems.append(
            f"Splits other than train, val and test: {some_of(sorted(unknown))}. "
            "Say which is which with `splits`, or correct `levels`."
        )
    return merged_listing(entries, problems, [], reading.exact_labels)


def _holds_images(tree: Tree, folder: str) -> bool:
    return any(map(named_as_image, tree.listing(folder)[1]))


def _inner_names(tree: Tree, folder: str) -> tuple[list[str], int]:
    """The folders inside, past lone ones such as `images`, and how many of those were passed."""
    inner = [] if _holds_images(tree, folder) else tree.listing(folder)[0]
    if len(inner) == 1 and len((below := _inner_names(tree, join(folder, inner[0])))[0]) > 1:
        return below[0], below[1] + 1
    return inner, 0


def folders_with_images(tree: Tree, folder: str) -> Iterator[str]:
    for name in tree.listing(folder)[0]:
        if any(map(named_as_image, tree.walk(join(folder, name)))):
            yield name


def _deeper_reading(tree: Tree, folder: str) -> tuple[str, list[str]] | None:
    """If the classes may lie further down than in `folder`: what they are, and the levels."""
    outer = list(folders_with_images(tree, folder))
    inside = [_inner_names(tree, join(folder, one)) for one in outer]
    counts = Counter(inner for names, _ in inside for inner in names)
    if len(counts) < 2:
        return None
    skips = ["skip"] * max(passed for _, passed in inside)
    classes = f"The classes are {some_of(sorted(counts), 5)}"
    if len(outer) == 1:
        meaning, levels = _deeper_reading(tree, join(folder, outer[0])) or (
            classes,
            [*skips, "class"],
        )
        return meaning, ["skip", *levels]
    if len({inner.casefold() for inner in counts}) < counts.total():  # they share some
        return f"{classes}, and {some_of(outer, 5)} are clients", ["client", *skips, "class"]
    return None


def refuse_two_readings(name: str, tree: Tree, folder: str) -> list[str]:
    """Stop if the folders in `folder` could as well be sites as classes. Returns notes."""
    outer = list(folders_with_images(tree, folder))
    if deeper := _deeper_reading(tree, folder):
        raise UserError(
            f"{tree.path / folder} can be read in two ways.\n"
            f"  {deeper[0]}: set {levels_setting(name, deeper[1])}.\n"
            f"  The classes are {some_of(outer, 5)}: set {levels_setting(name, ['class'])}."
        )
    inner = sorted({name for one in outer for name in _inner_names(tree, join(folder, one))[0]})
    return [
        f"The folders inside its classes, such as {composed(some_of(inner, 2))}, are merged. If "
        "they are the classes, set `levels` to [client, class] or [skip, class]."
    ] * (len(inner) > 1)


def levels_setting(name: str, levels: Sequence[str]) -> str:
    return f"`datasets.{name}.levels: [{', '.join(levels)}]`"
