"""Image files with their class, client and role, as label files and levels of folders give them."""

from dataclasses import dataclass, field, replace

from oneshot_fl.data.names import merge_notes, merged_names

# Any other file has to decode, so that photos in an unknown format are not lost unnoticed.
_SIDECARS: tuple[str, ...] = (".txt", ".md", ".csv", ".tsv", ".json", ".jsonl", ".xml", ".yaml")
_SIDECARS += (".yml", ".xmp", ".log", ".parquet")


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


def is_sidecar(file: str) -> bool:
    return file.lower().endswith(_SIDECARS)


def without_sidecars(files: list[str]) -> list[str]:
    return [file for file in files if not is_sidecar(file)]
