"""Makes one name of spellings that differ only in how they were typed."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from oneshot_fl.data.messages import some_of

# These draw nothing, though Unicode files them as letters or marks.
_BLANKS = {0x034F, 0x115F, 0x1160, 0x2800, 0x3164, 0xFFA0, *range(0xFE00, 0xFE10)}
_COLOUR_CODE = re.compile(r"\x1b\[[\d;]*m")
_FULL_WIDTH = {code + 0xFEE0: code for code in range(0x21, 0x7F)}  # as East Asian keyboards type
_NEGATIVE = re.compile(r"-[\d.]+")


def _is_invisible(character: str) -> bool:
    return unicodedata.category(character) in ("Cc", "Cf") or ord(character) in _BLANKS


def name_key(name: str, exact: bool = False) -> str:
    """What is left of a name without case, outer spaces, invisible characters and a final dot.

    A name of one character keeps its case, since `a` and `A` are two classes of handwriting.
    """
    if exact:
        return name
    plain = _COLOUR_CODE.sub("", name).translate(_FULL_WIDTH)
    visible = "".join(c for c in plain if c.isspace() or not _is_invisible(c))
    bare = unicodedata.normalize("NFC", " ".join(visible.split()))
    if not bare.endswith(".."):
        bare = bare.removesuffix(".").rstrip() or bare
    return (bare.casefold() if len(bare) > 1 else bare) or name


def merged_names(names: Iterable[str] | Mapping[str, int], exact: bool = False) -> dict[str, str]:
    """Maps each spelling to the one that stands for it: the shortest, and then the commonest.

    `names` has a name for each sample, or is their counts. Their order does not matter.
    """
    counts, chosen = Counter(names), dict[str, str]()
    ranked = sorted(counts, key=lambda name: (len(name), -counts[name], name))
    return {name: chosen.setdefault(name_key(name, exact), name) for name in ranked}


def matched_names(
    names: Iterable[str], known: Iterable[str], exact: bool = False
) -> dict[str, str]:
    """Maps each name to its spelling in `known`, or to itself if none or several there fit."""
    spellings = defaultdict(list)
    for name in set(known):
        spellings[name_key(name, exact)].append(name)
    fitting = {name: spellings.get(name_key(name, exact), []) for name in set(names)}
    return {name: found[0] if len(found) == 1 else name for name, found in fitting.items()}


def merge_notes(kind: str, merged: Mapping[str, str]) -> list[str]:
    """A sentence on the spellings that were joined, if any were. `kind` is such as `classes`."""
    pairs = [f"{spelt_out(a)} as {spelt_out(b)}" for a, b in sorted(merged.items()) if a != b]
    return [
        f"Some {kind} are typed in several ways, so it reads {some_of(pairs, 5)}. "
        "`exact_labels` keeps them apart."
    ] * bool(pairs)


def no_label(names: Iterable[str], exact: bool = False) -> set[str]:
    """The labels that stand for none. -1 is a class beside 1 alone, or beside other negatives."""
    keys = {name: name_key(name) for name in set(names)}
    others = set(keys.values()) - {"", "-1", "-1.0"}
    is_class = exact or others <= {"1", "+1", "1.0"} or any(map(_NEGATIVE.fullmatch, others))
    return {""} | {name for name, key in keys.items() if key not in others and not is_class}


def unlabelled_notes(count: int, things: str, spellings: Iterable[str]) -> list[str]:
    shown = some_of(sorted(spelt_out(name) if name else "empty" for name in set(spellings)))
    hint = " If -1 is a class, set `exact_labels`." * ("-1" in shown)
    return [f"{count:,} {things} have no label ({shown}), and are left out.{hint}"] * bool(count)


def printable(name: str) -> str:
    """With an escape for each character that cannot be seen, or that a terminal would obey."""
    return "".join(ascii(c)[1:-1] if _is_invisible(c) else c for c in name)


def spelt_out(name: str) -> str:
    return printable(repr(name))
