"""Results for programs: CSV and JSON, each one document."""

import csv
import io
import json
from collections.abc import Iterable, Mapping, Sequence

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


def to_json(document: object) -> str:
    return json.dumps(document, indent=2, allow_nan=False) + "\n"


def to_csv(columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> str:
    """The header is there even when no row is."""
    lines = [_line(columns), *(_line([_field(row[name]) for name in columns]) for row in rows)]
    return "".join(lines)


def _line(fields: Sequence[str]) -> str:
    """The writer quotes a field for the characters of its line end, so it is given both."""
    line = io.StringIO()
    csv.writer(line, lineterminator="\r\n").writerow(fields)
    return line.getvalue().removesuffix("\r\n") + "\n"


def _field(value: object) -> str:
    """Text that a spreadsheet would run gets an apostrophe. What is not text is spelt as JSON."""
    if value is None:
        return ""
    if not isinstance(value, str):
        return json.dumps(value)
    return f"'{value}" if value.lstrip(" ").startswith(_FORMULA_STARTS) else value
