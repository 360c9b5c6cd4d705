"""Which encoding a text file has. charset-normalizer judges, unless the user has said."""

import re

from charset_normalizer import from_bytes

from qfbench.core.errors import InputError
from qfbench.core.progress import Progress
from qfbench.data.files.lines import line_blocks, quoted
from qfbench.data.importing.formats.unpacking import Content

_UNMARKED = ("utf_16_le", "utf_16_be")
# Of those that fit, the first is taken. The library's own ranking is made for prose: in a table,
# it often puts cp1252 or UTF-16 ahead of valid UTF-8.
_ENCODINGS = ("utf_8", "utf_16", "utf_32", "cp1252", *_UNMARKED)
# The library's "chaos" grows with the share of odd characters. Only control characters reach the
# first limit. Cyrillic or Greek words, read as cp1252, often reach the second.
_BINARY_CHAOS, _FOREIGN_CHAOS = 2.5, 0.4
_WORD_TO_CHECK = re.compile(r"\w{0,20}[^\x00-\x7f]\w{0,20}")


def checked_encoding(name: str) -> str:
    try:
        "a".encode(name)
    except (LookupError, ValueError) as error:
        raise InputError(
            f"unknown --encoding {name!r}. Usual ones: utf-8, cp1252, cp1250, cp1251, gbk."
        ) from error
    return name


def find_encoding(content: Content, progress: Progress) -> str:
    matches = from_bytes(
        _sample(content),
        cp_isolation=list(_ENCODINGS),
        threshold=_BINARY_CHAOS,
        preemptive_behaviour=False,
        enable_fallback=False,
    )
    # Nearly any bytes are valid UTF-16, but a wrong reading loses the sample's line break.
    fitting = [m for m in matches if m.encoding not in _UNMARKED or "\n" in str(m)]
    match = min(fitting, key=lambda match: _ENCODINGS.index(match.encoding), default=None)
    if match is None or (match.encoding == "cp1252" and match.chaos > _FOREIGN_CHAOS):
        raise InputError(
            f"{content.path} is a binary file, or text that does not look like UTF-8, UTF-16 or "
            "Western European. Save the table as CSV, Parquet or xlsx, or name its encoding, as in "
            "--encoding cp1252 (Western), cp1250 (Central European), cp1251 (Cyrillic), cp932 "
            "(Japanese), gbk or utf-16."
        )
    if match.encoding == "cp1252" and (word := _WORD_TO_CHECK.search(str(match))):
        progress.warn(
            f"{content.path} is not UTF-8, and was read as cp1252 (Western European). "
            f"If {quoted(word[0])} is misspelt, name the right encoding with --encoding."
        )
    return match.encoding.replace("_", "-")


def _sample(content: Content) -> bytes:
    """The first line, and the first later one that is not ASCII, which may be the file's last."""
    chunks = (chunk.replace(b"\r", b"\n") for chunk in content.stream())
    lines: list[bytes] = []
    for block in line_blocks(chunks, str(content.path)):
        lines = lines or block.lines()[:2]
        if not block.text.isascii():
            if lines[0].isascii():
                lines[1:] = [next(line for line in block.lines() if not line.isascii())]
            break
    sample = b"".join(lines)
    return sample[: len(sample) // 2 * 2]  # UTF-16 comes in pairs of bytes
