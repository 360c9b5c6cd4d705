"""Blocks of lines, against `bytes.splitlines`."""

import random

import pytest

from qfbench.data.read import lines
from qfbench.data.read.lines import line_blocks
from qfbench.data.read.unpack import BadFile

TEXT = bytes(random.Random(0).choices(b"ab\n", [5, 5, 1], k=2000)) + b"no line feed"


def chunks(text, size):
    return (text[at : at + size] for at in range(0, len(text), size))


@pytest.mark.parametrize("chunk_size", [1, 7, 5000])
@pytest.mark.parametrize(("size", "enough_lines"), [(1, None), (100, None), (5000, 20)])
def test_blocks_hold_each_line_under_its_number(chunk_size, size, enough_lines):
    blocks = line_blocks(chunks(TEXT, chunk_size), "t", size, enough_lines)
    found = [pair for block in blocks for pair in zip(block.numbers(), block.lines(), strict=True)]
    assert found == list(enumerate((TEXT + b"\n").splitlines(keepends=True), 1))


@pytest.mark.parametrize("chunk_size", [1, 7, 10])
def test_the_lines_before_a_long_one_arrive_before_its_error(monkeypatch, chunk_size):
    monkeypatch.setattr(lines, "MOST_LINE_BYTES", 10)
    blocks = line_blocks(chunks(b"a\n0123456789\n0123456789a\nb\n", chunk_size), "t")
    assert next(blocks).text == b"a\n0123456789\n"
    with pytest.raises(BadFile, match="t, line 3 is longer"):
        next(blocks)
