"""Weka's ARFF, dense or sparse. SciPy's reader takes neither strings nor sparse rows.

@attribute 'the word' {'a b', c}    % a comment
@attribute x numeric
@data
'a b', 1.5
{0 c, 1 2.5}                        % a sparse row: each place, and its value
"""

import itertools
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from qfbench.core.errors import InputError
from qfbench.data.read.input_file import (
    BATCH_CELLS,
    CellBatch,
    InputFile,
    LineReader,
    Malformed,
    RawTable,
    clean_name,
    quoted,
    refuse_too_wide,
)

# `*+` and `++` never give back what they took, which keeps the time linear in a line's length.
_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""  # 'it\'s' or "it's"
_BARE = r"""[^,'"][^,]*+"""  # up to the next comma
#: A value, perhaps an empty one, with its spaces. It begins the text or follows a comma.
_UP_TO_COMMA = re.compile(rf"(?<![^,])(\s*+(?:{_QUOTED}|{_BARE}|)\s*+),")
#: A value that spaces or commas end, or a quote that is never closed.
_WORD = re.compile(rf"""{_QUOTED}|['"]|[^\s,]++""")
_PLACE_AND_VALUE = re.compile(rf"\s*+(\d+)\s++({_QUOTED}|[^,]*+)\s*+,")
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(\S.*)", re.IGNORECASE)
_WEIGHT = re.compile(r",\s*\{\s*[\d.eE+-]+\s*\}$")  # , {0.5}
_BEFORE_COMMENT = re.compile(
    rf"(?:(?<![^\s,{{])(?:{_QUOTED})"  # a quoted value, in which % is text
    r"""|(?<=[^\s,}'"])%"""  # a % that ends a word, as in 5%
    r"|[^%])*+"
)
#: Java's letters for the parts of a date, and Python's.
_DATE_LETTERS = {"yyyy": "%Y", "yy": "%y", "MMMM": "%B", "MMM": "%b", "MM": "%m", "M": "%m"}
_DATE_LETTERS |= {"dd": "%d", "d": "%d", "HH": "%H", "H": "%H", "hh": "%I", "h": "%I", "a": "%p"}
_DATE_LETTERS |= {"mm": "%M", "ss": "%S", "SSS": "%f", "EEE": "%a", "Z": "%z"}
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r"}


@dataclass(frozen=True)
class _Attribute:
    name: str
    kind: str  # "nominal", "string", "date" or "numeric"
    zero: str | None = None  # what a sparse row means by leaving it out
    date_format: str | None = None  # for `strptime`, where the file declares one


def recognizes(file: InputFile) -> bool:
    first = next(_statements(file.first_lines), "").lower()
    return first.startswith(("@relation", "@attribute ")) and not file.options.implies_delimited


def read(file: InputFile) -> RawTable:
    attributes = _header(file.name, file.lines())
    formats = {at: one.date_format for at, one in enumerate(attributes) if one.date_format}

    def batches() -> Iterator[CellBatch]:
        _header(file.name, lines := file.lines())
        rows = ((_row(line, attributes, formats), lines.count) for line in _statements(lines))
        try:
            while part := list(itertools.islice(rows, max(1, BATCH_CELLS // len(attributes)))):
                yield CellBatch.of_rows(*zip(*part, strict=True))
        except Malformed as error:
            raise InputError(f"{file.name}, line {lines.count} {error}") from error

    table = RawTable(file.name, [one.name for one in attributes], batches, encoding=file.encoding)
    table.nominal = {one.name for one in attributes if one.kind == "nominal"}
    table.strings = {one.name for one in attributes if one.kind == "string"}
    return table


def _statements(lines: Iterable[str]) -> Iterator[str]:
    for line in lines:
        if "%" in line and (code := _BEFORE_COMMENT.match(line)):
            line = code[0]
        if line := line.strip():
            yield line


def _header(file: str, lines: LineReader) -> list[_Attribute]:
    attributes: list[_Attribute] = []
    for line in _statements(lines):
        if line.lower().startswith("@data") and attributes:
            return attributes
        if not line.lower().startswith("@relation"):
            attributes.append(_attribute(f"{file}, line {lines.count}", line))
            refuse_too_wide(file, len(attributes))
    raise InputError(f"{file} has no @data line, so it has no rows. Copy or save it again.")


def _attribute(place: str, line: str) -> _Attribute:
    parts = _ATTRIBUTE.fullmatch(line)
    if parts is None or parts[2].lower().startswith("relational"):
        raise InputError(
            f"{place}: {quoted(line)} is not a numeric, nominal, string or date @attribute. "
            "Repair the line."
        )
    name, kind = clean_name(_unquoted(parts[1]) or "?"), parts[2]
    if kind.startswith("{"):
        declared = kind[1 : kind.rfind("}")]
        levels = (_UP_TO_COMMA if "," in declared else _WORD).findall(declared)
        return _Attribute(name, "nominal", zero=_unquoted(levels[0]) if levels else None)
    if kind.lower().startswith("date"):
        return _Attribute(name, "date", date_format=_date_format(_unquoted(kind[4:]) or ""))
    if kind.lower().startswith("string"):
        return _Attribute(name, "string")
    return _Attribute(name, "numeric", zero="0")


def _date_format(java: str) -> str | None:
    """None where it has letters that Python lacks. Those dates are read like a CSV file's."""
    parts = [found[0] for found in re.finditer(r"'[^']*'|([A-Za-z])\1*|.", java)]
    if "y" not in java or any(part.isalpha() and part not in _DATE_LETTERS for part in parts):
        return None
    return "".join(_DATE_LETTERS.get(part, part.strip("'").replace("%", "%%")) for part in parts)


def _row(line: str, attributes: list[_Attribute], formats: dict[int, str]) -> list[str | None]:
    """A row's cells, with its dates in ISO 8601."""
    if line[-1] == "}" and _WEIGHT.search(line[-64:]):
        raise Malformed(
            "ends with a weight in braces. Make the weights an attribute, and pass it to --weight."
        )
    is_sparse = line[0] == "{" and line[-1] == "}"
    cells = _sparse_row(line[1:-1], attributes) if is_sparse else _dense_row(line, len(attributes))
    for at, date_format in formats.items():
        with suppress(ValueError):  # a missing value, or a cell that is reported with its line
            cells[at] = datetime.strptime((cells[at] or "").strip(), date_format).isoformat()
    return cells


def _dense_row(line: str, width: int) -> list[str | None]:
    """To Weka, commas, tabs and spaces all part values.

    Other writers leave a text with spaces unquoted, or a missing value empty, so the commas alone
    are tried first.
    """
    has_quotes = "'" in line or '"' in line
    by_commas = _UP_TO_COMMA.findall(line + ",") if has_quotes else line.split(",")
    covers_line = sum(map(len, by_commas)) + len(by_commas) > len(line)
    values = by_commas if covers_line and len(by_commas) == width else _WORD.findall(line)
    if len(values) == width and "'" not in values and '"' not in values:
        return [*map(_unquoted, values)] if has_quotes else [*values]
    if not covers_line:
        raise Malformed(f"has a stray quote: {quoted(line)}. Repair the line.")
    raise Malformed(f"has {len(by_commas)} values for {width} attributes. Repair the line.")


def _sparse_row(pairs: str, attributes: list[_Attribute]) -> list[str | None]:
    cells, position = [attribute.zero for attribute in attributes], 0
    pairs = pairs.strip(", \t") + ","
    while position < len(pairs) - 1:
        pair = _PLACE_AND_VALUE.match(pairs, position)
        if pair is None or int(pair[1]) >= len(cells):
            rest = quoted(pairs[position:-1])
            raise Malformed(f"has no attribute's number and value at {rest}. Repair the line.")
        cells[int(pair[1])], position = _unquoted(pair[2]), pair.end()
    return cells


def _unquoted(token: str) -> str | None:
    token = token.strip()
    if token[:1] not in ("'", '"'):
        return None if token == "?" else token
    return re.sub(r"\\(.)", lambda escape: _ESCAPES.get(escape[1], escape[1]), token[1:-1])
