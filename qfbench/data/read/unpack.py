"""The files in a zip or a tar. A member's name is only ever compared and shown, never opened."""

import bz2
import lzma
import re
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path, PurePosixPath
from types import SimpleNamespace
from typing import IO, Any

import pyarrow as pa
from isal import igzip_lib

from qfbench.core.errors import InputError, QfbenchError

# MERGED streams:
# Bytes that pass once, in chunks, and the errors of a file that is not what it should be.

CHUNK_BYTES = 1 << 20
GET_AGAIN = "Get the file again, or from another source."

_FILE_CHUNK_BYTES = 256 << 10
_WEB_PAGE = re.compile(
    rb"(\xef\xbb\xbf)?\s*<(!doctype|html|head|body|meta|script|title|\?xml|!--)", re.IGNORECASE
)


class BadFile(InputError):
    """A file is not what it should be. The message names it."""


def cut_short(place: str) -> BadFile:
    return BadFile(f"{place} is cut short: the archive ends too early. {GET_AGAIN}")


def corrupt(place: str, why: object) -> BadFile:
    return BadFile(f"{place} is damaged ({why}). {GET_AGAIN}")


def is_web_page(head: bytes) -> bool:
    return bool(_WEB_PAGE.match(head))


class Stream:
    """Chunks of bytes, which can also be read by count, looked ahead in, and put back."""

    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks = iter(chunks)
        self._ahead: list[bytes] = []  # the next chunk is last

    def __iter__(self) -> Iterator[bytes]:
        return iter(self.next_chunk, b"")

    def next_chunk(self, most: int | None = None) -> bytes:
        """Whatever is at hand, up to `most` bytes. Empty only at the end."""
        chunk = self._ahead.pop() if self._ahead else next(filter(None, self._chunks), b"")
        if most is None or len(chunk) <= most:
            return chunk
        self.unread(chunk[most:])
        return chunk[:most]

    def read(self, size: int) -> bytes:
        """`size` bytes, or fewer at the end."""
        pieces = []
        while size > 0 and (piece := self.next_chunk(size)):
            pieces.append(piece)
            size -= len(piece)
        return b"".join(pieces)

    def unread(self, chunk: bytes) -> None:
        if chunk:
            self._ahead.append(chunk)

    def peek(self, size: int) -> bytes:
        head = self.read(size)
        self.unread(head)
        return head

    def skip_rest(self) -> None:
        for _ in self:
            pass


def file_chunks(file: IO[bytes], size: int = _FILE_CHUNK_BYTES) -> Iterator[bytes]:
    return iter(lambda: file.read(size), b"")


def limited(chunks: Iterable[bytes], most_bytes: int | None, place: str) -> Iterator[bytes]:
    total = 0
    for chunk in chunks:
        total += len(chunk)
        if most_bytes is not None and total > most_bytes:
            raise too_long(place, most_bytes)
        yield chunk


def too_long(place: str, most_bytes: int) -> BadFile:
    return BadFile(
        f"{place} runs past {most_bytes:,} bytes, far more than its card's rows need, and was "
        "stopped. Check that it is the right file; if it is, set `max_bytes` on the card."
    )


# MERGED compression:
# gzip, bzip2, xz and Zstandard, told by their first bytes.

#: Decompresses a whole stream. The text names the file in a message.
Codec = Callable[[Stream, str], Iterator[bytes]]

_FAULTS: Any = (igzip_lib.IsalError, lzma.LZMAError, OSError)  # bz2 raises the last
_GzipDecompressor = partial(igzip_lib.IgzipDecompressor, igzip_lib.DECOMP_GZIP)  # outruns zlib


class TrailingJunk(BadFile):
    """Other bytes follow a whole bzip2 or xz stream. All that it held has been handed out."""


def _decompress(new_decompressor: Callable[[], Any], stream: Stream, place: str) -> Iterator[bytes]:
    """Parallel compressors write many sections, one after another. Tapes and xz pad with zeros."""
    magic = stream.peek(2)
    for chunk in stream:
        if rest := chunk.lstrip(b"\0"):
            stream.unread(rest)
            if new_decompressor is not _GzipDecompressor and not magic.startswith(stream.peek(2)):
                raise TrailingJunk(str(corrupt(place, "other bytes follow its end")))
            yield from _decompress_section(new_decompressor(), stream, place)


def _decompress_section(decompressor: Any, stream: Stream, place: str) -> Iterator[bytes]:
    """Decompress up to the end mark, and leave `stream` just after it.

    The standard library's file classes read 8 KB at a time, and lose what they had unpacked when
    they meet a cut. Here every byte before the cut arrives first.
    """
    while not decompressor.eof:
        packed = b""
        if decompressor.needs_input and not (packed := stream.next_chunk()):
            raise cut_short(place)
        try:
            chunk = decompressor.decompress(packed, CHUNK_BYTES)
        except _FAULTS as error:
            raise corrupt(place, error) from error
        yield chunk
    stream.unread(decompressor.unused_data)


def _zstandard(stream: Stream, place: str) -> Iterator[bytes]:
    file = pa.PythonFile(SimpleNamespace(read=stream.read, close=lambda: None, closed=False), "r")
    try:
        yield from file_chunks(pa.CompressedInputStream(file, "zstd"))
    except OSError as error:
        if error.errno:  # the disk's, not Arrow's
            raise
        raise cut_short(place) if "Truncated" in str(error) else corrupt(place, error) from error


_CODECS: dict[bytes, Codec] = {
    rb"\x1f\x8b": partial(_decompress, _GzipDecompressor),
    rb"BZh[1-9](1AY&SY|\x17rE8P\x90)": partial(_decompress, bz2.BZ2Decompressor),
    rb"\xfd7zXZ\x00": partial(_decompress, lzma.LZMADecompressor),
    rb"\x28\xb5\x2f\xfd": _zstandard,
}


def codec_of(head: bytes) -> Codec | None:
    """The codec of a file that begins with `head`, if it is compressed."""
    return next((codec for magic, codec in _CODECS.items() if re.match(magic, head)), None)


# MERGED archives:
# (its docstring heads the file)

#: The name and content of each member. A member can be read until the next is sought.
Entries = Iterator[tuple[str, Stream]]

HEAD_BYTES = 512  # enough to tell every archive and compression
ZIP_MAGIC, ZIP_END_MAGIC = b"PK\x03\x04", b"PK\x05\x06"

_MOST_LAYERS = 8
_UNPACK_IT = "Unpack it, and pass what it holds."
_ZIP_END_BYTES, _MOST_ZIP_COMMENT_BYTES = 22, 0xFFFF
_ZIP_FAULTS = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, ValueError, RuntimeError, OSError)
_TAR_CHUNK_BYTES = 64 << 10


class NeedsWholeFile(BadFile):
    """This zip can only be read by way of its directory, which is at its end."""


def refuse_too_deep(place: str, n_layers: int) -> None:
    if n_layers > _MOST_LAYERS:
        raise corrupt(place, f"it is packed more than {_MOST_LAYERS} layers deep")


def open_zip(file: IO[bytes], place: str) -> zipfile.ZipFile:
    """A zip in a file that can seek. Its members can be read in any order."""
    try:
        return zipfile.ZipFile(file)
    except _ZIP_FAULTS as error:
        raise corrupt(place, "a zip without a directory: it may be cut short") from error


def zip_content(archive: zipfile.ZipFile, member: zipfile.ZipInfo, place: str) -> Iterator[bytes]:
    if member.flag_bits & 1:
        raise BadFile(f"{place} has a password. {_UNPACK_IT}")
    try:
        with archive.open(member) as file:
            yield from file_chunks(file, CHUNK_BYTES)
    except EOFError as error:
        raise cut_short(place) from error
    except NotImplementedError as error:
        raise BadFile(f"{place}: {error}. {_UNPACK_IT}") from error
    except _ZIP_FAULTS as error:
        raise corrupt(place, error) from error


def streamed_zip_entries(stream: Stream, place: str) -> Entries:
    """A zip read from its start, so that a sample can stop its transfer early."""
    import stream_unzip  # it brings asyncio and ciphers, which nothing else needs

    @contextmanager
    def explained() -> Iterator[None]:
        try:
            yield
        except stream_unzip.TruncatedDataError as error:
            raise cut_short(place) from error
        except (stream_unzip.UnsupportedFeatureError, stream_unzip.MissingPasswordError) as error:
            raise NeedsWholeFile(
                f"{place} is a zip that cannot be read as a stream. Unpack it, and pass what it "
                "holds with --from."
            ) from error
        except QfbenchError:  # a fault of the layer around this one
            raise
        except (ValueError, IndexError) as error:  # the second comes from damaged deflate64
            raise corrupt(place, type(error).__name__) from error

    def content(chunks: Iterable[bytes]) -> Iterator[bytes]:
        with explained():
            yield from chunks

    with explained():
        for name, _, chunks in stream_unzip.stream_unzip(
            _up_to_zip_end(stream, place), chunk_size=CHUNK_BYTES
        ):
            member = Stream(content(chunks))
            yield name.decode(errors="replace"), member
            member.skip_rest()


def _up_to_zip_end(stream: Stream, place: str) -> Iterator[bytes]:
    """stream-unzip does not read the directory, so it would miss a cut there."""
    tail = b""
    for chunk in stream:
        tail = (tail + chunk)[-_ZIP_END_BYTES - _MOST_ZIP_COMMENT_BYTES :]
        yield chunk
    if not 0 <= tail.rfind(ZIP_END_MAGIC) <= len(tail) - _ZIP_END_BYTES:
        raise cut_short(place)


def is_tar(head: bytes) -> bool:
    return head[257:263] in (b"ustar\0", b"ustar ")


def tar_entries(stream: Stream, place: str) -> Entries:
    """The name of anything but a plain file ends in "/", as a folder's does in a zip."""

    def content(file: IO[bytes]) -> Iterator[bytes]:
        with _tar_faults_explained(place):
            yield from file_chunks(file, _TAR_CHUNK_BYTES)

    with (
        _tar_faults_explained(place),
        tarfile.open(fileobj=stream, mode="r|", bufsize=_TAR_CHUNK_BYTES) as archive,  # type: ignore[call-overload]
    ):
        for member in archive:
            if member.isfile():
                yield member.name, Stream(content(archive.extractfile(member)))
            else:
                yield f"{member.name}/", Stream(())
    stream.skip_rest()  # a compressor's own checksum comes last


@contextmanager
def _tar_faults_explained(place: str) -> Iterator[None]:
    try:
        yield
    except tarfile.TarError as error:
        raise cut_short(place) if "end of data" in str(error) else corrupt(place, error) from error


# MERGED unpacking:
# A user's file without its packing. The content decides, never the file's name.

_HEAD_BYTES = 2**16
_COMPANIONS = ("readme", "license", "licence", ".")


@dataclass(frozen=True)
class Content:
    """The bytes of a file, or of what is packed in it. They can be read any number of times."""

    path: Path
    unpack: Callable[[], Iterable[bytes]] | None = None

    @cached_property
    def head(self) -> bytes:
        return self.stream().read(_HEAD_BYTES)

    def stream(self) -> Stream:
        return Stream(self.unpack() if self.unpack else _chunks(self.path))

    @contextmanager
    def seekable(self) -> Iterator[IO[bytes]]:
        """For the formats that jump about in their file. What is packed is copied to disk."""
        with tempfile.TemporaryFile() if self.unpack else self.path.open("rb") as file:
            if self.unpack:
                file.writelines(self.unpack())
                file.seek(0)
            yield file


def _chunks(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        yield from file_chunks(file)


def innermost(path: Path) -> Content:
    """A workbook is a zip file too, and is left whole."""
    content, n_layers = Content(path), 0
    while unpack := _unpacker(content):
        content, n_layers = Content(path, unpack), n_layers + 1
        refuse_too_deep(str(path), n_layers)
    return content


def _unpacker(outer: Content) -> Callable[[], Iterable[bytes]] | None:
    """The function that takes one layer of packing off `outer`, if it has any."""
    place = str(outer.path)
    if codec := codec_of(outer.head):
        return partial(_decompressed, outer, codec)
    if outer.head.startswith((ZIP_MAGIC, ZIP_END_MAGIC)):
        with outer.seekable() as file, open_zip(file, place) as archive:
            names = archive.namelist()
        if "[Content_Types].xml" in names:
            return None
        if "content.xml" in names and "mimetype" in names:
            raise InputError(f"{place} is an OpenDocument file. Save it as xlsx or CSV.")
        return partial(_zip_member, outer, _only_table(names, place))
    if is_tar(outer.head):
        names = [name for name, _ in tar_entries(outer.stream(), place)]
        return partial(_tar_member, outer, _only_table(names, place))
    return None


def _decompressed(outer: Content, codec: Codec) -> Iterator[bytes]:
    with suppress(TrailingJunk):  # as Python's own bz2 and lzma do
        yield from codec(outer.stream(), str(outer.path))


def _zip_member(outer: Content, name: str) -> Iterator[bytes]:
    with outer.seekable() as file, open_zip(file, str(outer.path)) as archive:
        yield from zip_content(archive, archive.getinfo(name), str(outer.path))


def _tar_member(outer: Content, name: str) -> Iterator[bytes]:
    for other, stream in tar_entries(outer.stream(), str(outer.path)):
        if other == name:
            yield from stream


def _only_table(names: Sequence[str], place: str) -> str:
    files = [name for name in names if not name.endswith("/")]
    tables = [n for n in files if not PurePosixPath(n).name.lower().startswith(_COMPANIONS)]
    if len(tables) != 1:
        some = f" ({', '.join(tables[:4])})" if tables else ""
        raise InputError(f"{place} holds {len(tables)} files{some}. Unpack it, and name one table.")
    return tables[0]
