"""How to read a dataset whose files leave it open. Unset, each is worked out from the files."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator

from oneshot_fl.config.base import Real, Section


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str | int | float) else value


Names = Annotated[list[str], BeforeValidator(_listed)]
Level = Literal["split", "client", "class", "skip"]
PixelRange = tuple[float, float] | None


class Columns(Section):
    """Each is a name in the header or, in a file that has none, a number from 1."""

    path: str | None = None
    """The image's path or id, or a pattern of columns such as `"images/{id}.jpg"`."""
    label: Names | None = None
    """The class, or a list of one-hot columns."""
    client: str | None = None
    """The site that holds the image. `null` ignores a column named `client`."""
    split: str | None = None
    """Whether it is for training or testing. `null` ignores a column named `split`."""
    group: str | None = None
    """Each sample's patient, or what else test samples are scored by. Unset: the column `group`,
    or one named like `patient_id`. `null` takes none."""


class ReadOptions(Section):
    levels: Annotated[list[Level], BeforeValidator(_listed)] | None = Field(None, min_length=1)
    """What each level of folders names, from the top, as in `[client, class]`."""
    label_files: Names | None = Field(None, min_length=1)
    """The label files inside the folder or archive `path`. `*` matches any text."""
    columns: Columns | None = None
    """A label file's columns: `{path: …, label: …, client: …, split: …}`."""
    splits: dict[Literal["train", "val", "test"], Names] | None = None
    """The folders, files, clients or cells of each part, as in `{train: [0, 3], test: 2}`."""
    encoding: str | None = None
    """That of the label files, such as `cp1251`. Unset: UTF-8, UTF-16 or Windows-1252."""
    pixel_range: tuple[Real, Real] | None = None
    """The stored values that become black and white, as in `[0, 4095]` for 12 bits."""
    label: str | None = None
    """The column of classes in a table of features. Setting it reads `path` as such a table."""
    text: str | None = None
    """The column of texts. Setting it reads `path` as a table of texts, or a folder of them."""
    ignore: Names | None = None
    """A table's columns that are no features."""
    numeric: Names | None = None
    """A table's columns to read as numbers, even if they look like ids."""
    categorical: Names | None = None
    """A table's columns to read as categories, even if they look like numbers or ids."""
    missing: Names | None = None
    """Further cells that stand for a missing value in a table, such as `-999`."""
    decimal: Literal[".", ","] | None = None
    """The mark before the decimals in a table. Unset: what its numbers show."""
    scale: Literal["standard", "none"] | None = None
    """Unset or `standard`: a table's or a vector's numbers get mean 0 and deviation 1."""
    exact_labels: bool | None = None
    """Keeps apart names that differ only in case, outer spaces, invisible characters or a final
    dot. Unset, such classes, clients, groups or categories are one."""

    @classmethod
    def of(cls, source: Section) -> Self:
        """Only these settings, out of a section that has more."""
        return cls.pick(source.model_dump(exclude_unset=True))

    @field_validator("levels")
    @classmethod
    def _each_once(cls, levels: list[str] | None) -> list[str] | None:
        if levels and any(levels.count(level) > 1 for level in ("split", "client", "class")):
            raise ValueError("only `skip` may come twice")
        return levels

    @field_validator("splits")
    @classmethod
    def _apart(cls, splits: dict[str, list[str]] | None) -> dict[str, list[str]] | None:
        names = [name.casefold() for names in (splits or {}).values() for name in names]
        if len(set(names)) < len(names):
            raise ValueError("give each name to one part")
        return splits

    @field_validator("encoding")
    @classmethod
    def _known(cls, encoding: str | None) -> str | None:
        try:
            "a".encode(encoding or "utf-8")
        except LookupError:
            raise ValueError("use one of Python's names, such as cp1251 or shift_jis") from None
        return encoding

    @field_validator("pixel_range")
    @classmethod
    def _ascending(cls, limits: PixelRange) -> PixelRange:
        if limits and limits[0] >= limits[1]:
            raise ValueError("give the lower value first, as in [0, 4095]")
        return limits
