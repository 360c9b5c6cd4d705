"""Weka's ARFF, dense or sparse. SciPy's reader takes neither strings nor sparse rows."""

import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from qfbench.core.errors import InputError
from qfbench.data.files.lines import LineReader, quoted
from qfbench.data.importing.formats.input_file import InputFile
from qfbench.data.importing.formats.raw import (
    BATCH_CELLS,
    CellBatch,
    RawTable,
    clean_name,
    refuse_too_wide,
    text_batch,
)

_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(\S.*)", re.IGNORECASE)
_VALUE = re.compile(rf"\s*+({_QUOTED}|[^,'\"][^,]*+|)\s*+(,|$)")
_SPARSE_VALUE = re.compile(rf"\s*+(\d+)\s++({_QUOTED}|[^,]*+)\s*+(,|$)")
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r"}


@dataclass(frozen=True)
class _Attribute:
    name: str
    nominal: bool
    zero: str | None  # what a sparse row means by leaving it out


def recognizes(file: InputFile) -> bool:
    first = next(_statements(file.first_lines), "").lower()
    return first.startswith(("@relation", "@attribute ")) and not file.options.implies_delimited


def read(file: InputFile) -> RawTable:
    attributes = _header(file.name, file.lines())

    def batches() -> Iterator[CellBatch]:
        lines = file.lines()
        _header(file.name, lines)
        rows = (
            (_row(f"{file.name}, line {lines.count}", line, attributes), lines.count)
            for line in _statements(lines)
        )
        while part := list(itertools.islice(rows, max(1, BATCH_CELLS // len(attributes)))):
            yield text_batch(*zip(*part, strict=True))

    names = [attribute.name for attribute in attributes]
    nominal = {clean_name(attribute.name) for attribute in attributes if attribute.nominal}
    return RawTable(file.name, names, batches, encoding=file.encoding, nominal=nominal)


def _statements(lines: Iterable[str]) -> Iterator[str]:
    return (line for line in map(str.strip, lines) if line and line[0] != "%")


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
        first = _VALUE.match(kind[1 : kind.rfind("}")])
        return _Attribute(name, True, _unquoted(first[1]) if first else None)
    return _Attribute(name, False, None if kind.lower().startswith(("string", "date")) else "0")


def _row(place: str, line: str, attributes: list[_Attribute]) -> list[str | None]:
    cells: list[str | None]
    if line[0] == "{" and line[-1] == "}":
        cells = [attribute.zero for attribute in attributes]
        for parts in _tokens(place, line[1:-1], _SPARSE_VALUE) if line[1:-1].strip() else ():
            if int(parts[1]) >= len(cells):
                raise InputError(f"{place}: there is no attribute {parts[1]}. Repair the line.")
            cells[int(parts[1])] = _unquoted(parts[2])
    elif "'" in line or '"' in line:
        cells = [_unquoted(parts[1]) for parts in _tokens(place, line, _VALUE)]
    else:
        cells = [*line.split("," if "," in line else None)]
    if len(cells) != len(attributes):
        raise InputError(
            f"{place} has {len(cells)} values for {len(attributes)} attributes. Repair the line."
        )
    return cells


def _tokens(place: str, text: str, pattern: re.Pattern[str]) -> Iterator[re.Match[str]]:
    position = 0
    while parts := pattern.match(text, position):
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
