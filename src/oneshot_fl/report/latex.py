"""Tables as LaTeX that plain pdflatex compiles, whatever text is in them."""

import unicodedata
from collections.abc import Sequence

Rows = Sequence[Sequence[str]]
_PAGE_ROWS = 40
_PAGE_CHARACTERS = 70
_SYMBOLS = {
    **{char: "\\" + char for char in "&%$#_{}"},
    # Braced, because these would start an argument of `\\` or form a ligature.
    **{char: "{" + char + "}" for char in "[]*`"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r'\texttt{"}',
    "α": r"$\alpha$",
    "λ": r"$\lambda$",
    "±": r"$\pm$",
    "×": r"$\times$",
    "−": "$-$",
    "’": "'",
}


def escape(text: str) -> str:
    composed = unicodedata.normalize("NFC", " ".join(text.split()))
    return "".join(map(_character, composed)).replace("--", "-{}-{}")


def _character(char: str) -> str:
    if char in _SYMBOLS:
        return _SYMBOLS[char]
    if " " <= char <= "~" or ("À" <= char <= "ÿ" and char not in "ÐðÞþ"):
        return char
    return f"(U+{ord(char):04X})"  # pdflatex stops at a character that its fonts lack


def to_latex(
    caption: str, blocks: Sequence[tuple[str, Sequence[str], Rows, int]], note: str
) -> str:
    """A float, or a longtable when it would not fit a page. A block is as in `table.Block`."""
    caption, note = rf"\caption{{{escape(caption)}}}", rf"{{\footnotesize {escape(note)}\par}}"
    lines = [r"% Needs \usepackage{booktabs,graphicx,longtable}"]
    if len(blocks) == 1 and len(blocks[0][2]) > _PAGE_ROWS:
        _, header, rows, labels = blocks[0]
        head = [r"\toprule", _row(header), r"\midrule"]
        lines += [r"{\footnotesize", rf"\begin{{longtable}}{{{_columns(header, labels)}}}"]
        lines += [caption + r" \\", *head, r"\endfirsthead", *head, r"\endhead"]
        lines += [*map(_row, rows), r"\bottomrule", r"\end{longtable}}", note]
    else:
        lines += [r"\begin{table}[htbp]", r"\centering\small", caption, r"\smallskip"]
        for title, header, rows, labels in blocks:
            lines += [escape(title) + r"\par\smallskip"] if title else []
            lines += [_tabular(header, rows, labels), r"\par\medskip"]
        lines += [note, r"\end{table}"]
    return "\n".join(lines) + "\n"


def _tabular(header: Sequence[str], rows: Rows, labels: int) -> str:
    lines = [rf"\begin{{tabular}}{{{_columns(header, labels)}}}", r"\toprule", _row(header)]
    body = "\n".join([*lines, r"\midrule", *map(_row, rows), r"\bottomrule", r"\end{tabular}"])
    width = sum(max(map(len, column)) + 2 for column in zip(header, *rows, strict=True))
    return rf"\resizebox{{\linewidth}}{{!}}{{{body}}}" if width > _PAGE_CHARACTERS else body


def _columns(header: Sequence[str], labels: int) -> str:
    return "l" * labels + "r" * (len(header) - labels)


def _row(cells: Sequence[str]) -> str:
    return " & ".join(map(escape, cells)) + r" \\"
