"""Image files with their class, client and role, as label files and levels of folders give them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from oneshot_fl.config.reading import ReadOptions
from oneshot_fl.data.messages import some_of
from oneshot_fl.data.names import merge_notes, merged_names
from oneshot_fl.data.parts import assign_roles, composed, role_of
from oneshot_fl.data.trees import Tree, named_as_image, without_sidecars
from oneshot_fl.errors import UserError


@dataclass(frozen=True, order=True)
class Entry:
    """Sorted by class and then file, so that the order of the rows changes no result."""

    label: str
    file: str
    """As it is spelt on disk, from the top of its tree."""
    client: str | None
    role: str
    group: str | None = field(default=None, compare=False)
    """What it is scored with if it is tested on: its `group`, or else its client."""


@dataclass(frozen=True)
class Listing:
    entries: list[Entry]
    problems: list[str]
    notes: list[str] = field(default_factory=list)


def merged_listing(
    entries: list[Entry], problems: list[str], notes: list[str], exact: bool | None
) -> Listing:
    """Sorted, and with one spelling for each class, client and group."""
    remarks: list[str] = []
    for key, kind in (("label", "classes"), ("client", "clients"), ("group", "groups")):
        names = [getattr(entry, key) for entry in entries]
        merged = merged_names(filter(None, names), bool(exact))
        if said := merge_notes(kind, merged):
            remarks += said
            pairs = zip(entries, names, strict=True)
            entries = [replace(entry, **{key: merged.get(name, name)}) for entry, name in pairs]
    return Listing(sorted(entries), problems, notes + remarks)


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
