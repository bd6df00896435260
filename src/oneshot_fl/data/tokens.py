"""Texts as rows of token ids, padded at the right with -1. It needs no torch."""

from collections.abc import Sequence

import numpy as np

PADDING = -1
TOKENIZER = "tokenizer.json"
"""Among a text model's stored arrays: the bytes of that file, so that the digest covers them."""
_BATCH_SIZE = 4096


def tokenize(
    tokenizer: np.ndarray, texts: Sequence[str] | np.ndarray, max_tokens: int
) -> tuple[np.ndarray, int]:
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
        "end. `max_tokens` sets that limit, up to the most that the model takes."
    ] * bool(cut)
