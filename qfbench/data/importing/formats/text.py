"""A file as lines of text: which encoding it has, and reading it within the limit on a line."""

import codecs
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from qfbench.core.errors import InputError
from qfbench.data.importing.formats.raw import Remarks, quoted
from qfbench.data.importing.formats.unpacking import unpacked
from qfbench.data.importing.options import LONGEST_LINE

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x1a\x1c-\x1f]")
_FOREIGN_WORD = re.compile(r"[A-Za-z]{0,20}[^\x00-\x7f][A-Za-z\x80-\U0010ffff]{0,20}")
# What other code pages look like when read as cp1252: runs of accents, rare signs, signs in words.
_NOT_WESTERN = re.compile(
    r"[À-ÿ]{4}|[\ufffdƒ†‡ˆ˜‹›¤¦¨¬¯¸Ÿ]|[ÂÃ][\x80-¿]|[¥¹³¼½¾±¶][A-Za-zÀ-ÿ]|£[a-zà-ÿ]{3}"
    r"|[a-z][£¥¹¼¾¿¶]"
)


@dataclass(frozen=True)
class TextFile:
    path: Path
    encoding: str

    @contextmanager
    def open(self) -> Iterator["Lines"]:
        with unpacked(self.path) as stream:
            try:
                yield Lines(io.TextIOWrapper(stream, self.encoding), self.path)
            except UnicodeError as error:
                raise InputError(
                    f"{self.path} is not valid {self.encoding} text, or is cut short. "
                    "Name its encoding with --encoding, or save it as UTF-8."
                ) from error


class Lines:
    """Counts the lines that it hands out. Every kind of line end arrives as "\\n"."""

    def __init__(self, stream: IO[str], path: Path) -> None:
        self._stream, self._path = stream, path
        self.count = 0

    def __iter__(self) -> "Lines":
        return self

    def __next__(self) -> str:
        line = self._rest_of_line(0)
        if not line:
            raise StopIteration
        self.count += 1
        return line.lstrip("\ufeff") if self.count == 1 else line

    def block(self, size: int) -> str:
        """Whole lines, about `size` characters of them; "" at the end of the file."""
        text = self._stream.read(size)
        if self.count == 0:
            text = text.lstrip("\ufeff")
        self.count += text.count("\n")
        if text and not text.endswith("\n"):
            text += self._rest_of_line(len(text) - text.rfind("\n") - 1).rstrip("\n") + "\n"
            self.count += 1
        return text

    def _rest_of_line(self, so_far: int) -> str:
        rest = self._stream.readline(LONGEST_LINE + 1)
        if so_far + len(rest) > LONGEST_LINE:
            raise InputError(
                f"{self._path}, line {self.count + 1} is longer than the limit of "
                f"{LONGEST_LINE:,} characters. Check that the file is a table with a row a line."
            )
        return rest


def text_file(path: Path, head: bytes, encoding: str | None, remarks: Remarks) -> TextFile:
    """Find the encoding of a file that begins with `head`, unless the user has named it."""
    if encoding is not None:
        try:
            "a".encode(encoding)
        except (LookupError, ValueError) as error:
            raise InputError(
                f"unknown --encoding {encoding!r}. Usual ones: utf-8, cp1252, cp1250, cp1251, gbk."
            ) from error
    marked = next((name for mark, name in _MARKS if head.startswith(mark)), None)
    if known := encoding or marked or _unmarked_utf16(head):
        return TextFile(path, known)
    if len(_CONTROL.findall(head.replace(b"\0", b""))) > 2 + len(head) / 50 or head[:1] == b"\0":
        raise InputError(
            f"{path} is a binary file of a kind that qfbench does not read. "
            "Save the table as CSV, Parquet, Feather, xlsx, LIBSVM or ARFF."
        )
    return TextFile(path, _utf8_or_western(path, remarks))


def _unmarked_utf16(head: bytes) -> str | None:
    even, odd = head[0::2].count(0), head[1::2].count(0)
    if max(even, odd) > len(head) / 4 and min(even, odd) < len(head) / 20:
        return "utf-16-le" if odd > even else "utf-16-be"
    return None


def _utf8_or_western(path: Path, remarks: Remarks) -> str:
    """Look at the whole file: its first accent may be on its last line."""
    decoder = codecs.getincrementaldecoder("utf-8")()
    lines, seen_utf8 = 1, False
    with unpacked(path) as stream:
        while block := stream.read(2**20):
            try:
                seen_utf8 |= not decoder.decode(block).isascii()
            except UnicodeDecodeError as error:
                before = error.object[: error.start]
                if seen_utf8 or not before.isascii():
                    lines += before.count(b"\n")
                    raise InputError(
                        f"{path}, line {lines} is not UTF-8, although earlier text is. "
                        "Save the whole file as UTF-8, or name its encoding with --encoding."
                    ) from error
                return _western(path, block + stream.read(2**22), remarks)
            if b"\n" not in block and len(block) == 2**20:
                break  # a line this long is about to be refused; don't make the user wait
            lines += block.count(b"\n")
    return "utf-8"


def _western(path: Path, sample: bytes, remarks: Remarks) -> str:
    words = _FOREIGN_WORD.findall(sample.decode("cp1252", "replace")) or ["\ufffd"]
    if any(map(_NOT_WESTERN.search, words)):
        raise InputError(
            f"{path} is neither UTF-8 nor Western European text. Name its encoding, as in "
            "--encoding cp1250 (Central European), cp1251 (Cyrillic), cp932 (Japanese) or gbk."
        )
    remarks.warn(
        f"{path} is not UTF-8, and was read as cp1252 (Western European). "
        f"If {quoted(words[0])} is misspelt, name the right encoding with --encoding."
    )
    return "cp1252"
