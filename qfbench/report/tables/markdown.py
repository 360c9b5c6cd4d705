"""Tables as GitHub's Markdown."""

import re
from collections.abc import Sequence

from qfbench.report.tables.layout import DisplayTable, Heading, Note, TableEntry, visible
from qfbench.report.verdict import Verdict

# An underscore inside a word is no markup, and parameter names are full of them.
_SPECIAL = re.compile(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")
_OPENS_A_BLOCK = re.compile(r"^(\s*\d*)([#+\-=.)])")


def to_markdown(tables: Sequence[DisplayTable], verdicts: Sequence[Verdict] = ()) -> str:
    heading = ["### Verdict\n"] if verdicts else []
    return "\n".join([*map(_table, tables), *heading, *map(_verdict, verdicts)])


def _verdict(verdict: Verdict) -> str:
    parts = [_escape(verdict.summary), "\n".join(_lines(verdict.table))]
    parts += [f"**Warning:** {_escape(warning)}" for warning in verdict.warnings]
    if verdict.command:  # indented, as no text can end such a block of code
        parts += [_escape(verdict.next_step), f"    {visible(verdict.command)}"]
    return "\n\n".join(parts) + "\n"


def _as_item(text: str) -> str:
    return _OPENS_A_BLOCK.sub(r"\1\\\2", _escape(text))


def _table(table: DisplayTable) -> str:
    lines = [f"### {_escape(table.title)}", ""]
    if table.caption:
        lines += [_escape(table.caption), ""]
    return "\n".join(lines + _lines(table)) + "\n"


def _lines(table: DisplayTable) -> list[str]:
    lines = [_row([_heading(heading) for heading in table.headings])]
    lines.append(_row(["--:" if heading.numeric else ":--" for heading in table.headings]))
    lines += [_row([_entry(entry) for entry in row]) for row in table.rows]
    if notes := table.notes:
        lines += ["", *(f"-{_marks([note])} {_as_item(note.text)}" for note in notes)]
    return lines


def _row(texts: Sequence[str]) -> str:
    return f"| {' | '.join(texts)} |"


def _heading(heading: Heading) -> str:
    unit = f" ({heading.unit})" if heading.unit else ""
    return _escape(heading.text + unit) + _marks(heading.notes)


def _entry(entry: TableEntry) -> str:
    text = f"**{_escape(entry.text)}**" if entry.tone == "best" else _escape(entry.text)
    return text + (f" ± {entry.spread}" if entry.spread else "") + _marks(entry.notes)


def _marks(notes: Sequence[Note]) -> str:
    return "".join(f" `{note.mark}`" for note in notes if note.mark)


def _escape(text: str) -> str:
    return _SPECIAL.sub(lambda match: "\\" + match[0], visible(text))
