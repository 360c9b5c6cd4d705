"""Tables as LaTeX, to include in a paper.

They need no package, and use booktabs and graphicx if those are loaded. A paper wants one table and
not several pieces, so a wide one gets its spreads under its figures, and is then shrunk.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import zip_longest
from textwrap import wrap

from qfbench.report.tables.layout import DisplayTable, Heading, Note, TableEntry, visible

_CHARACTERS_A_LINE = 80  # of \footnotesize figures in the article class's text width
_MOST_CHARACTERS = 125  # of a table that is shrunk to that width
_CHARACTERS_OF_A_HEADING = 10
_ROWS_A_PAGE = 42
_ROWS_A_HEAD = 4
_ROWS_FOR_NOTES = 8  # that a full page has to spare
_CHARACTERS_A_ROW_OF_NOTES = 105
_RULES = "".join(
    f"\\providecommand{{\\{name}rule}}{{\\hline}}\n" for name in ("top", "mid", "bottom")
)
#: Without graphicx, what is too wide reaches into both margins alike.
_FIT = r"""\providecommand{\qfbenchfit}[1]{{\sbox0{#1}\makebox[\linewidth]{\ifdim\wd0>\linewidth
\ifdefined\resizebox\resizebox{\linewidth}{!}{#1}\else#1\fi\else#1\fi}}}
"""
_ESCAPES = str.maketrans(
    {char: "\\" + char for char in "&%$#_{}"}
    | {char: f"{{{char}}}" for char in "[]*"}  # which `\\` would take for its own argument
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        '"': r"\texttt{\char34}",
        "`": "{`}",
        "±": r"$\pm$",
    }
)
_SIGNED = re.compile(r"-[\d.,e+-]+")


def to_latex(tables: Sequence[DisplayTable]) -> str:
    if not tables:
        return ""
    pages = [list(_floats(table)) for table in tables]
    # LaTeX can hold back only a few dozen floats, so a long table is flushed page by page.
    return "\n".join([_RULES + _FIT, *("\\clearpage\n".join(floats) for floats in pages)])


def _floats(table: DisplayTable) -> Iterator[str]:
    """One `table` environment for each page that the table fills."""
    stacked = sum(widths := table.estimated_widths()) > _CHARACTERS_A_LINE
    if stacked:
        lines = [line for row in table.rows for line in _lines(row, stacked)]
        headings = [replace(one, text=max(_broken(one), key=len)) for one in table.headings]
        widths = replace(table, headings=headings, rows=lines).estimated_widths()
    pages: list[list[DisplayTable]] = [[]]
    for part in table.cut(widths, _MOST_CHARACTERS):
        for piece in _pieces(part, stacked):
            if pages[-1] and _height([*pages[-1], piece]) > _ROWS_A_PAGE:
                pages.append([])
            pages[-1].append(piece)
    notes = sum(len(note.text) // _CHARACTERS_A_ROW_OF_NOTES + 1 for note in table.notes)
    if _height(pages[-1]) + notes > _ROWS_A_PAGE + _ROWS_FOR_NOTES:
        pages.append([pages[-1].pop()] if len(pages[-1]) > 1 else [])
    for number, page in enumerate(pages):
        caption = f"{table.title}, continued." if number else f"{table.title}. {table.caption}"
        source = [
            r"\begin{table}[htbp]",
            rf"\caption{{{_escape(caption.strip())}}}",
            rf"\label{{{_label(table.title, number)}}}",
            r"\smallskip\centering\footnotesize\setlength{\tabcolsep}{4pt}",
            *(_tabular(piece, stacked) for piece in page),
        ]
        if page is pages[-1] and table.notes:
            source += [r"\raggedright\scriptsize", *map(_note, table.notes)]
        yield "\n".join([*source, "\\end{table}\n"])


def _pieces(table: DisplayTable, stacked: bool) -> list[DisplayTable]:
    """Its lines, a page at a time. A row's spreads stay on the page of its figures."""
    pages: list[list[list[TableEntry]]] = [[]]
    n_lines = 0
    for row in table.rows:
        lines = _lines(row, stacked)
        n_lines += len(lines)
        if n_lines > _ROWS_A_PAGE * len(pages):
            pages.append([])
        pages[-1] += lines
    return [replace(table, rows=rows) for rows in pages]


def _lines(row: list[TableEntry], stacked: bool) -> list[list[TableEntry]]:
    if not (stacked and any(entry.spread for entry in row)):
        return [row]
    spreads = [TableEntry(f"±{entry.spread}" if entry.spread else "") for entry in row]
    return [[replace(entry, spread="") for entry in row], spreads]


def _broken(heading: Heading) -> list[str]:
    """The lines of a stacked table's heading."""
    return wrap(visible(heading.text), _CHARACTERS_OF_A_HEADING, break_long_words=False) or [""]


def _height(pieces: Sequence[DisplayTable]) -> int:
    return sum(len(piece.rows) + _ROWS_A_HEAD for piece in pieces)


def _label(title: str, page: int) -> str:
    """As in tab:qfbench-peak-memory. A title is ours, and never a user's text."""
    words = re.findall(r"[a-z0-9]+", title.lower())
    return "tab:" + "-".join(["qfbench", *words, *([str(page + 1)] if page else [])])


def _tabular(table: DisplayTable, stacked: bool) -> str:
    """A column of figures is two: the figures flush right, and their spreads and marks beside."""
    layout = "".join("r@{}l" if heading.numeric else "l" for heading in table.headings)
    titles = [_title(one, stacked) for one in table.headings]
    head = [list(map(_heading, table.headings, x)) for x in zip_longest(*titles, fillvalue="")]
    if any(heading.unit for heading in table.headings):
        head.append([_heading(one, _escape(one.unit)) for one in table.headings])
    body = [
        [_entry(entry, heading) for entry, heading in zip(row, table.headings, strict=True)]
        for row in table.rows
    ]
    lines = [
        rf"\qfbenchfit{{\begin{{tabular}}{{{layout}}}",
        r"\toprule",
        *map(_row, head),
        r"\midrule",
    ]
    return "\n".join([*lines, *map(_row, body), r"\bottomrule", r"\end{tabular}}\par\medskip"])


def _row(texts: Sequence[str]) -> str:
    return " & ".join(texts) + r" \\"


def _title(heading: Heading, stacked: bool) -> list[str]:
    *first, last = map(_escape, _broken(heading) if stacked else [heading.text])
    return [*first, last + _marks(heading.notes)]


def _heading(heading: Heading, text: str) -> str:
    return rf"\multicolumn{{2}}{{c}}{{{text}}}" if heading.numeric else text


def _entry(entry: TableEntry, heading: Heading) -> str:
    text = _escape(entry.text)
    if heading.numeric and _SIGNED.fullmatch(entry.text):
        text = "$-$" + text[1:]
    if entry.tone == "best":
        text = rf"\textbf{{{text}}}"
    spread = rf"\,$\pm$\,{entry.spread}" if entry.spread else ""
    return text + (" & " if heading.numeric else "") + spread + _marks(entry.notes)


def _marks(notes: Sequence[Note]) -> str:
    texts = [r"$\sim$" if note.mark == "~" else _escape(note.mark) for note in notes]
    return rf"\textsuperscript{{{','.join(texts)}}}" if notes else ""


def _note(note: Note) -> str:
    return (f"{_marks([note])}\\," if note.mark else "") + _escape(note.text) + r"\par"


def _escape(text: str) -> str:
    """Two hyphens or two quotes in a row would be set as one other sign."""
    return re.sub(r"([-',])(?=\1)", r"\1{}", visible(text).translate(_ESCAPES))
