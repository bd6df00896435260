"""The texts of a table, or of a folder with a table for each part, as a site's samples."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from oneshot_fl.config.heads import DEFAULT_TEXT_BACKBONE
from oneshot_fl.config.reading import ReadOptions
from oneshot_fl.data.messages import note
from oneshot_fl.data.parts import assign_roles
from oneshot_fl.data.readers import text
from oneshot_fl.data.readers.table import label_column
from oneshot_fl.data.tokens import PADDING, cut_notes
from oneshot_fl.errors import UserError
from oneshot_fl.sites.classifier import Classifier
from oneshot_fl.sites.options import Options
from oneshot_fl.sites.receipts import Members
from oneshot_fl.sites.samples import Kinds, Settings, read_options
from oneshot_fl.sites.setup import Extractor, backbone_extractor
from oneshot_fl.sites.sheets import SheetSet, about_rows, check_each_alone

Tokenizer = Callable[[np.ndarray], tuple[np.ndarray, int]]
_TYPED_TWICE = 0.01  # the share of short texts, such as "thank you", that other people write too


@dataclass(frozen=True, kw_only=True)
class TextSet(SheetSet):
    noun, batch_size = "text", 1024
    options = frozenset({"backbone", "max_tokens", "depths", "random_features"})
    texts: np.ndarray

    @classmethod
    def _read(cls, path: Path, reading: ReadOptions, options: Options | None = None) -> Self:
        """With `options`, to contribute."""
        files, each = text.files_in(path, reading), []
        roles = assign_roles(files.values(), reading.splits) if len(files) > 1 else {}
        within = reading.model_copy(update={"splits": None}) if roles else reading
        for file, part in files.items():
            sheet, texts = text.texts_in(file, within)
            if options:
                sheet.named("`label`", label_column(reading))
            if options and options.privacy:
                check_each_alone(sheet)
            each.append(about_rows(sheet, {sheet.find(reading.text or "")}) | {"texts": texts})
            text.check_quotes(sheet, texts, set(each[-1]["labels"]) - {""})
            if roles:
                each[-1]["roles"][:] = roles[part]
        whole = cls(**{key: np.concatenate([one[key] for one in each]) for key in each[0]})
        if not len(own := whole.part(whole.texts != "")):
            raise UserError(f"{path} has no text in the column {reading.text!r}. Check `--text`.")
        if len(own) < len(whole):
            note(f"{path}: {len(whole) - len(own):,} rows have no text, and are left out.")
        return own

    @classmethod
    def _for_model(cls, path: Path, reading: ReadOptions, model: Classifier) -> Self:
        return cls._read(path, reading)._noting_cuts(model.form)

    @classmethod
    def to_contribute(
        cls, path: Path, reading: Settings, options: Options, opened: ExitStack
    ) -> Self:
        text.check_options(path, given := read_options(reading))
        return cls._read(path, given, options)._for_training(path, options)

    def _noting_cuts(self, tokenizer: Tokenizer) -> Self:
        tokens, cut = tokenizer(self.texts)
        for remark in cut_notes(cut, len(self), tokens.shape[1]):
            note(remark)
        return self

    def extractor(self, options: Options) -> tuple[Self, Extractor]:
        extractor = backbone_extractor(
            options.backbone or DEFAULT_TEXT_BACKBONE, options, is_text=True
        )
        return self._noting_cuts(extractor.form), extractor

    def inputs(self, form: Tokenizer) -> np.ndarray:
        return form(self.texts)[0]

    @staticmethod
    def unpadded(inputs: np.ndarray) -> Iterator[np.ndarray]:
        return (tokens[tokens != PADDING] for tokens in inputs)

    def identities(self, columns: Kinds) -> Iterator[np.ndarray]:
        """Texts that differ only in case and spacing are copies."""
        return (
            np.frombuffer(" ".join(one.casefold().split()).encode(), "u1") for one in self.texts
        )

    def members(self) -> Members:
        digests = frozenset(self.digests({}))
        return Members(digests, min(max(_TYPED_TWICE, 2 - 2 * len(digests) / len(self)), 0.2))
