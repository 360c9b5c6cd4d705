"""Blocks of lines, against `bytes.splitlines`."""

import random

import pytest

from qfbench.data.read import input_file
from qfbench.data.read.input_file import LineReader
from qfbench.data.read.unpack import BadFile

TEXT = bytes(random.Random(0).choices(b"ab\n", [5, 5, 1], k=2000)) + b"no line feed"


def chunks(text, size):
    return (text[at : at + size] for at in range(0, len(text), size))


@pytest.mark.parametrize("chunk_size", [1, 7, 5000])
@pytest.mark.parametrize(("size", "lazily"), [(1, False), (100, False), (5000, True)])
def test_blocks_hold_each_line_under_its_number(chunk_size, size, lazily):
    reader = LineReader(chunks(TEXT, chunk_size), "t")
    found = [(1, next(reader).encode())]
    for block in reader.blocks(size, lazily=lazily):
        found += zip(block.numbers(), block.lines(), strict=True)
    assert found == list(enumerate((TEXT + b"\n").splitlines(keepends=True), 1))


@pytest.mark.parametrize("size", [None, 1, 7, 100])
def test_a_long_line_is_named(monkeypatch, size):
    monkeypatch.setattr(input_file, "MOST_LINE_BYTES", 11)
    reader = LineReader([b"a\n0123456789\n0123456789a\nb\n"], "t")
    with pytest.raises(BadFile, match="t, line 3 is longer"):
        list(reader.blocks(size) if size else reader)
