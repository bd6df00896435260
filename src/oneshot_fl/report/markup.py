"""LaTeX that plain pdflatex compiles, and HTML templates. Any text in them stays text."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Self

import jinja2
from pylatexenc.latexencode import RULE_DICT, UnicodeToLatexConversionRule, UnicodeToLatexEncoder

Rows = Sequence[Sequence[str]]
_PAGE_ROWS = 40
_ROWS_AROUND = 3  # a block's title, header and rules
# pylatexenc knows many more, but pdflatex stops at a character that its default fonts lack.
_NOT_IN_THE_FONTS = re.compile("[^ -~À-ÏÑ-Ýß-ïñ-ýÿα-ω±−’–—≤≥°µ†‡]")
# These would start an argument of `\\`, form a ligature or print as another character.
_LITERAL = {char: f"{{{char}}}" for char in "[]*`"} | {'"': r'\texttt{"}', "|": r"\textbar"}
_LITERAL |= {"†": r"\ensuremath{\dagger}", "‡": r"\ensuremath{\ddagger}"}  # not from a bitmap font
_ENCODER = UnicodeToLatexEncoder(
    conversion_rules=[UnicodeToLatexConversionRule(RULE_DICT, str.maketrans(_LITERAL)), "defaults"]
)


class Marked(str):
    """A table's cell that is in bold, or has a footnote's mark after it."""

    bold: bool
    mark: str

    def __new__(cls, text: str, *, bold: bool = False, mark: str = "") -> Self:
        cell = super().__new__(cls, text)
        cell.bold, cell.mark = bold, mark
        return cell


def escape(text: str) -> str:
    composed = unicodedata.normalize("NFC", " ".join(text.split()))
    printable = _NOT_IN_THE_FONTS.sub(lambda char: f"(U+{ord(char[0]):04X})", composed)
    return _ENCODER.unicode_to_latex(printable).replace("--", "-{}-{}")


def to_latex(
    caption: str, blocks: Sequence[tuple[str, Sequence[str], Rows, int]], note: str, label: str = ""
) -> str:
    """A float, or a longtable when it would not fit a page. A block is as in `table.Block`."""
    caption, note = rf"\caption{{{escape(caption)}}}", rf"{{\footnotesize {escape(note)}\par}}"
    caption += rf"\label{{tab:{re.sub(r'[^A-Za-z0-9]+', '-', label)}}}" if label else ""
    lines = [r"% Needs \usepackage{booktabs,graphicx,longtable}"]
    if len(blocks) == 1 and len(blocks[0][2]) > _PAGE_ROWS:
        _, header, rows, labels = blocks[0]
        head = [r"\toprule", _row(header), r"\midrule"]
        lines += [r"{\footnotesize", rf"\begin{{longtable}}{{{_columns(header, labels)}}}"]
        lines += [caption + r" \\", *head, r"\endfirsthead", *head, r"\endhead"]
        lines += [*map(_row, rows), r"\bottomrule", r"\end{longtable}}", note]
    elif sum(len(rows) + _ROWS_AROUND for _, _, rows, _ in blocks) > _PAGE_ROWS + 2 * _ROWS_AROUND:
        lines += [r"{\footnotesize", r"\begin{longtable}{@{}c@{}}", caption + r" \\"]
        for title, header, rows, labels in blocks:  # a page may end after each
            for start in range(0, len(rows), _PAGE_ROWS):
                part = _tabular(header, rows[start : start + _PAGE_ROWS], labels)
                lines += [escape(title) + r" \\*"] if title else []
                lines += [part + r" \\ \addlinespace"]
        lines += [r"\end{longtable}}", note]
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
    return rf"\resizebox{{\ifdim\width>\linewidth\linewidth\else\width\fi}}{{!}}{{{body}}}"


def _columns(header: Sequence[str], labels: int) -> str:
    return "l" * labels + "r" * (len(header) - labels)


def _row(cells: Sequence[str]) -> str:
    return " & ".join(map(_cell, cells)) + r" \\"


def _cell(text: str) -> str:
    if not isinstance(text, Marked):
        return escape(text)
    mark = rf"\rlap{{\textsuperscript{{{escape(text.mark)}}}}}" if text.mark else ""
    return (rf"\textbf{{{escape(text)}}}" if text.bold else escape(text)) + mark


def template(name: str, **names: object) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("oneshot_fl.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template(name, globals=names)
