"""Texts as rows of token ids, padded at the right with -1. It needs no torch."""

from collections.abc import Mapping
from typing import Any

import numpy as np

PADDING = -1
TOKENIZER = "tokenizer"
"""Among a text model's weights: the bytes of its tokenizer.json."""
_BATCH_SIZE = 4096


def tokenize(tokenizer: np.ndarray, texts: Any, max_tokens: int) -> tuple[np.ndarray, int]:
    """The ids, with the model's special tokens, and the number of texts that lost their end."""
    from tokenizers import Tokenizer

    encoder = Tokenizer.from_buffer(tokenizer.tobytes())
    encoder.no_padding()
    encoder.enable_truncation(max_tokens)
    rows, cut = [], 0
    for start in range(0, len(texts), _BATCH_SIZE):
        for encoded in encoder.encode_batch_fast(list(texts[start : start + _BATCH_SIZE])):
            rows.append(np.array(encoded.ids or [0], np.int32))  # attention needs one token
            cut += bool(encoded.overflowing)
    tokens = np.full((len(rows), max(map(len, rows), default=1)), PADDING, np.int32)
    for padded, row in zip(tokens, rows, strict=True):
        padded[: len(row)] = row
    return tokens, cut


def cut_notes(cut: int, total: int, max_tokens: int) -> list[str]:
    return [
        f"{cut:,} of its {total:,} texts have more than {max_tokens:,} tokens, and lose their "
        "end. `max_tokens` sets that limit."
    ] * bool(cut)


def tokenized_parts(
    parts: Mapping[str, np.ndarray], tokenizer: np.ndarray, max_tokens: int
) -> tuple[dict[str, np.ndarray], list[str]]:
    """A dataset's `train` and `test` texts, under the images' names, and what to tell of them."""
    texts, first_test = np.concatenate([parts["train"], parts["test"]]), len(parts["train"])
    tokens, cut = tokenize(tokenizer, texts, max_tokens)
    arrays = {"train_images": tokens[:first_test], "test_images": tokens[first_test:]}
    return arrays, cut_notes(cut, len(texts), max_tokens)
