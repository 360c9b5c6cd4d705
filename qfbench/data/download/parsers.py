"""Parsers that turn lines of a publisher's file into rows, with the columns that its card gives."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.csv
from numpy.typing import NDArray

from qfbench.data.download.cards import Card
from qfbench.data.files.libsvm import parse_libsvm
from qfbench.data.files.lines import Malformed, quoted
from qfbench.data.store.block import Block
from qfbench.task.arrays import to_floats


class LibsvmParser:
    """A line that lost its end is valid LIBSVM. Only in a file of full lines does it stand out."""

    def __init__(self, card: Card, may_be_dense: bool) -> None:
        self._card, self._targets = card, TargetEncoder(card)
        self._width = len(card.feature_names)
        self._is_dense = None if may_be_dense else False  # None until the first row is seen

    def __call__(self, text: bytes) -> Block:
        rows = parse_libsvm(text)
        numeric, counts = rows.dense(self._width), np.diff(rows.starts)
        if self._is_dense is None and len(counts):
            self._is_dense = bool(counts[0] == self._width)
        if self._is_dense and (counts < self._width).any():
            raise Malformed(f"it should have {self._width} features, and has {counts.min()}")
        groups = _group_ids(rows.queries, "qid") if self._card.group else None
        return Block.of(numeric, self._targets.from_numbers(rows.labels), group=groups)


class DelimitedParser:
    """Parses CSV or TSV whose columns are `names`. Those that the card lacks are passed over."""

    def __init__(self, card: Card, names: list[str], delimiter: str) -> None:
        self._card, self._schema, self._targets = card, card.columns, TargetEncoder(card)
        self._names = names
        types = dict.fromkeys(self._schema.numeric, pa.float32())
        types |= dict.fromkeys(self._schema.categorical, pa.string())
        types[card.target] = pa.string() if self._targets.are_text else pa.float64()
        if card.group:
            types[card.group] = pa.float64()
        self._parse_options = pyarrow.csv.ParseOptions(delimiter=delimiter)
        self._convert_options = pyarrow.csv.ConvertOptions(
            column_types=types,
            include_columns=list(types),
            null_values=[""],
            strings_can_be_null=True,
        )

    def __call__(self, text: bytes) -> Block:
        table = self._read(text)
        column = table[self._card.target]
        if self._targets.are_text:
            target = self._targets.from_texts(column)
        else:
            target = self._targets.from_numbers(to_floats(column, np.float64))
        name = self._card.group
        group = _group_ids(to_floats(table[name], np.float64), name) if name else None
        return Block.from_arrow(table, self._schema, target, group)

    def _read(self, text: bytes) -> pa.Table:
        options = pyarrow.csv.ReadOptions(
            use_threads=False, column_names=self._names, block_size=len(text) + 1
        )
        try:
            return pyarrow.csv.read_csv(
                pa.BufferReader(text), options, self._parse_options, self._convert_options
            )
        except pa.ArrowInvalid as error:
            raise Malformed(_in_plain_words(str(error))) from error


def _in_plain_words(arrow_message: str) -> str:
    if found := re.search(r"Expected (\d+) columns, got (\d+)", arrow_message):
        return f"it should have {found[1]} columns, and has {found[2]}"
    if found := re.search(r"column #(\d+).*?invalid value '(.*)'", arrow_message, re.DOTALL):
        return f"{quoted(found[2])} in column {int(found[1]) + 1} is not a number"
    return "it is not UTF-8 text" if "UTF8" in arrow_message else arrow_message[:200]


class TargetEncoder:
    """Turns a file's targets into the store's. Classes that are numbers compare as numbers."""

    def __init__(self, card: Card) -> None:
        self._classes, self._is_count = card.classes, card.target_is_count
        numbers = {label: number for number, label in enumerate(card.classes)}
        numbers |= {alias: numbers[label] for alias, label in card.class_aliases.items()}
        self.are_text = not all(map(_is_number, numbers))
        self._numbers = {k if self.are_text else float(k): v for k, v in numbers.items()}

    def could_be(self, cell: str) -> bool:
        return cell in self._numbers if self.are_text else _is_number(cell)

    def from_numbers(self, values: NDArray[np.float64]) -> NDArray[np.float64]:
        if not np.isfinite(values).all():
            raise Malformed("the target is missing or not finite")
        if not self._classes:
            return values
        if self._is_count:
            values = values.clip(max=1)
        distinct, positions = np.unique(values, return_inverse=True)
        return np.array([self._number(label) for label in distinct.tolist()], float)[positions]

    def from_texts(self, texts: pa.ChunkedArray) -> NDArray[np.float64]:
        return np.array([self._number(text or "") for text in texts.to_pylist()], float)

    def _number(self, label: str | float) -> int:
        if label not in self._numbers:
            text = quoted(label) if isinstance(label, str) else f"{label:g}"
            raise Malformed(f"the label {text} is not one of {', '.join(self._classes)}")
        return self._numbers[label]


def _is_number(text: str) -> bool:
    try:
        return bool(np.isfinite(float(text)))
    except ValueError:
        return False


def _group_ids(values: NDArray[np.float64], column: str) -> NDArray[np.int64]:
    if not ((np.abs(values) < 2**53) & (values == np.floor(values))).all():
        raise Malformed(f"{column} is missing, or not a whole number below 2^53")
    return values.astype(np.int64)
