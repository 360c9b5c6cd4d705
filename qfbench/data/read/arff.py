"""Weka's ARFF, dense or sparse. SciPy's reader takes neither strings nor sparse rows."""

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
    RawTable,
    clean_name,
    refuse_too_wide,
    text_batch,
)
from qfbench.data.read.lines import LineReader, quoted

_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(\S.*)", re.IGNORECASE)
_VALUE = re.compile(rf"\s*+({_QUOTED}|[^,'\"][^,]*+|)\s*+(,|$)")
_BETWEEN_COMMAS = re.compile(rf"(?<![^,])(\s*+(?:{_QUOTED}|[^,'\"][^,]*+|)\s*+),")
_WORD = re.compile(rf"{_QUOTED}|['\"]|[^\s,]++")
_WEIGHT = re.compile(r",\s*\{\s*[\d.eE+-]+\s*\}$")
#: A % begins a comment, unless it is quoted or ends a word, as in 5%.
_BEFORE_COMMENT = re.compile(rf"(?:(?<![^\s,{{])(?:{_QUOTED})|[^%]|(?<=[^\s,}}'\"])%)*+")
_SPARSE_VALUE = re.compile(rf"\s*+(\d+)\s++({_QUOTED}|[^,]*+)\s*+(,|$)")
_DATE_LETTERS = {"yyyy": "%Y", "yy": "%y", "MMMM": "%B", "MMM": "%b", "MM": "%m", "M": "%m"}
_DATE_LETTERS |= {"dd": "%d", "d": "%d", "HH": "%H", "H": "%H", "hh": "%I", "h": "%I", "a": "%p"}
_DATE_LETTERS |= {"mm": "%M", "ss": "%S", "SSS": "%f", "EEE": "%a", "Z": "%z"}
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r"}


@dataclass(frozen=True)
class _Attribute:
    name: str
    nominal: bool
    zero: str | None  # what a sparse row means by leaving it out
    is_string: bool = False
    date_format: str | None = None  # for `strptime`, where the file declares one


def recognizes(file: InputFile) -> bool:
    first = next(_statements(file.first_lines), "").lower()
    return first.startswith(("@relation", "@attribute ")) and not file.options.implies_delimited


def read(file: InputFile) -> RawTable:
    attributes = _header(file.name, file.lines())

    formats = {at: one.date_format for at, one in enumerate(attributes) if one.date_format}

    def batches() -> Iterator[CellBatch]:
        lines = file.lines()
        _header(file.name, lines)
        cells = (
            _row(f"{file.name}, line {lines.count}", line, attributes)
            for line in _statements(lines)
        )
        rows = ((_with_iso_dates(row, formats), lines.count) for row in cells)
        while part := list(itertools.islice(rows, max(1, BATCH_CELLS // len(attributes)))):
            yield text_batch(*zip(*part, strict=True))

    names = [attribute.name for attribute in attributes]
    nominal = {clean_name(attribute.name) for attribute in attributes if attribute.nominal}
    strings = {clean_name(attribute.name) for attribute in attributes if attribute.is_string}
    return RawTable(
        file.name, names, batches, encoding=file.encoding, nominal=nominal, strings=strings
    )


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
    name, kind = _unquoted(parts[1]) or "?", parts[2]
    if kind.startswith("{"):
        declared = kind[1 : kind.rfind("}")]
        first = (
            _VALUE.match(declared) if "," in declared else re.search(f"({_WORD.pattern})", declared)
        )
        return _Attribute(name, True, _unquoted(first[1]) if first else None)
    if kind.lower().startswith("date"):
        return _Attribute(name, False, None, date_format=_date_format(_unquoted(kind[4:]) or ""))
    is_string = kind.lower().startswith("string")
    return _Attribute(name, False, None if is_string else "0", is_string)


def _date_format(java: str) -> str | None:
    """None where it has letters that Python lacks. Those dates are read like a CSV file's."""
    parts = [found[0] for found in re.finditer(r"'[^']*'|([A-Za-z])\1*|.", java)]
    if "y" not in java or any(part.isalpha() and part not in _DATE_LETTERS for part in parts):
        return None
    return "".join(_DATE_LETTERS.get(part, part.strip("'").replace("%", "%%")) for part in parts)


def _with_iso_dates(cells: list[str | None], formats: dict[int, str]) -> list[str | None]:
    for index, date_format in formats.items():
        with suppress(ValueError):  # a missing value, or a cell that is reported with its line
            cells[index] = datetime.strptime((cells[index] or "").strip(), date_format).isoformat()
    return cells


def _row(place: str, line: str, attributes: list[_Attribute]) -> list[str | None]:
    cells: list[str | None]
    if line[-1] == "}" and _WEIGHT.search(line[-64:]):
        raise InputError(
            f"{place} ends with a weight in braces. Make the weights an attribute, and pass it "
            "to --weight."
        )
    if line[0] == "{" and line[-1] == "}":
        cells, pairs = [attribute.zero for attribute in attributes], line[1:-1].strip(", \t")
        for parts in _sparse_values(place, pairs) if pairs else ():
            if int(parts[1]) >= len(cells):
                raise InputError(f"{place}: there is no attribute {parts[1]}. Repair the line.")
            cells[int(parts[1])] = _unquoted(parts[2])
        return cells
    # To Weka, commas, tabs and spaces all part values. Other writers leave a text with spaces
    # unquoted, or a missing value empty, so the commas alone are tried first.
    has_quotes = "'" in line or '"' in line
    by_commas = _BETWEEN_COMMAS.findall(line + ",") if has_quotes else line.split(",")
    is_whole = sum(map(len, by_commas)) + len(by_commas) > len(line)
    values = by_commas if is_whole and len(by_commas) == len(attributes) else _WORD.findall(line)
    if len(values) != len(attributes) or any(value in ("'", '"') for value in values):
        if not is_whole:
            raise InputError(f"{place}: {quoted(line)} has a stray quote. Repair the line.")
        raise InputError(
            f"{place} has {len(by_commas)} values for {len(attributes)} attributes. "
            "Repair the line."
        )
    return [*map(_unquoted, values)] if has_quotes else [*values]


def _sparse_values(place: str, text: str) -> Iterator[re.Match[str]]:
    position = 0
    while parts := _SPARSE_VALUE.match(text, position):
        yield parts
        if not parts.groups()[-1]:
            return
        position = parts.end()
    raise InputError(f"{place}: {quoted(text[position:])} is not an ARFF value. Repair the line.")


def _unquoted(token: str) -> str | None:
    token = token.strip()
    if token[:1] not in ("'", '"'):
        return None if token == "?" else token
    return re.sub(r"\\(.)", lambda escape: _ESCAPES.get(escape[1], escape[1]), token[1:-1])
