"""Which encoding a text file has. charset-normalizer judges whatever is not plainly UTF-8."""

from itertools import groupby

from charset_normalizer import from_bytes

from qfbench.core.errors import InputError
from qfbench.core.progress import Progress
from qfbench.data.files.lines import line_blocks, quoted
from qfbench.data.files.streams import CHUNK_BYTES
from qfbench.data.importing.formats.unpacking import Content

_UNMARKED = ("utf_16_le", "utf_16_be")
# Of those that fit, the first is taken. The library's own ranking is made for prose, not tables.
_ENCODINGS = ("utf_8", "utf_16", "utf_32", *_UNMARKED, "cp1252")
# The library's "chaos" grows with the share of odd characters. Only control characters reach the
# first limit. Cyrillic or Greek words, read as cp1252, often reach the second.
_BINARY_CHAOS, _FOREIGN_CHAOS = 2.5, 0.4


def checked_encoding(name: str) -> str:
    try:
        "a".encode(name)
    except (LookupError, ValueError) as error:
        raise InputError(
            f"unknown --encoding {name!r}. Usual ones: utf-8, cp1252, cp1250, cp1251, gbk."
        ) from error
    return name


def find_encoding(content: Content, progress: Progress) -> str:
    sample = _sample(content)
    is_utf8 = sample.decode(errors="ignore").encode() == sample
    if is_utf8 and b"\0" not in sample:  # zeros may be UTF-16, or a binary file
        return "utf-8"
    matches = from_bytes(
        sample,
        cp_isolation=list(_ENCODINGS),
        threshold=_BINARY_CHAOS,
        preemptive_behaviour=False,
        enable_fallback=False,
    )
    # Nearly any bytes are valid UTF-16, but a wrong reading loses the sample's line break.
    fitting = [m for m in matches if m.encoding not in _UNMARKED or "\n" in str(m)]
    match = min(fitting, key=lambda match: _ENCODINGS.index(match.encoding), default=None)
    if match is None or (match.encoding == "cp1252" and (is_utf8 or match.chaos > _FOREIGN_CHAOS)):
        raise InputError(
            f"{content.path} is a binary file, or text that does not look like UTF-8, UTF-16 or "
            "Western European. Save the table as CSV, Parquet or xlsx, or name its encoding, as in "
            "--encoding cp1252 (Western), cp1250 (Central European), cp1251 (Cyrillic), cp932 "
            "(Japanese), gbk or utf-16."
        )
    if match.encoding == "cp1252":
        progress.warn(
            f"{content.path} is not UTF-8, and was read as cp1252 (Western European). If "
            f"{quoted(_word_to_check(str(match)))} is misspelt, name the right encoding with "
            "--encoding."
        )
    return match.encoding.replace("_", "-")


def _sample(content: Content) -> bytes:
    """The first line, and the first that is not ASCII, which may be the file's last."""
    start = content.stream().read(CHUNK_BYTES).replace(b"\r", b"\n")
    # In UTF-16 and UTF-32, a byte 0x0A is a line break only beside a zero. One line tells those.
    if (wide_break := max(start.find(b"\n\0"), start.find(b"\0\n"))) >= 0:
        end = wide_break // 4 * 4 + 8
        while not start[end - 2 : end].isascii():  # or the cut may fall inside a character
            end += 4
        return start[:end]
    chunks = (chunk.replace(b"\r", b"\n") for chunk in content.stream())
    blocks = (block for block in line_blocks(chunks, str(content.path)) if not block.text.isascii())
    lines = (line for block in blocks for line in block.lines() if not line.isascii())
    first = start.partition(b"\n")[0] + b"\n"
    return (first if first.isascii() else b"") + next(lines, b"")


def _word_to_check(text: str) -> str:
    runs = groupby(text, lambda character: character.isalnum() or not character.isascii())
    return next(word for _, run in runs if not (word := "".join(run)).isascii())
