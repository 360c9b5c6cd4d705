"""The files inside compressions and archives, nested in any order, for `download` and `import`.

The first bytes tell each layer, never a name: gzip, bzip2, xz, Zstandard, zip or tar. Everything
is read as a stream, so a sample can stop a transfer early, and a member's name is only ever
compared and shown. A file that is cut short, is damaged or goes on after its end is refused.
"""

import bz2
import errno
import io
import lzma
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

import pyarrow as pa
from isal import igzip_lib, isal_zlib

from qfbench.core.errors import InputError, QfbenchError

GET_AGAIN = "Get the file again, or from another source."
_UNPACK_IT = "Unpack it, and pass what it holds."

_HEAD_BYTES = 512  # enough to tell every archive and compression
_FIRST_CHUNK_BYTES, _CHUNK_BYTES = 4 << 10, 256 << 10
_ZIP_END_BYTES, _MOST_ZIP_COMMENT_BYTES = 22, 0xFFFF
_MOST_LAYERS, _MOST_MEMBERS = 8, 100_000

_GZIP = partial(igzip_lib.IgzipDecompressor, flag=igzip_lib.DECOMP_GZIP)  # it outruns zlib
_COMPRESSIONS: dict[bytes, Callable[["Stream"], Iterator[bytes]]] = {
    rb"\x1f\x8b": lambda packed: _sections(_GZIP, packed),
    rb"BZh[1-9](1AY&SY|\x17rE8P\x90)": lambda packed: _sections(bz2.BZ2Decompressor, packed),
    rb"\xfd7zXZ\x00": lambda packed: _sections(lzma.LZMADecompressor, packed),
    rb"\x28\xb5\x2f\xfd": lambda packed: file_chunks(pa.CompressedInputStream(packed, "zstd")),
}
_ZIP_START, _ZIP_END = b"PK\x03\x04", b"PK\x05\x06"
#: A workbook or an OpenDocument file is a zip too. The name of its first file gives it away.
DOCUMENT = re.compile(
    rb"(?s)(PK\x03\x04.{26}xl/.{0,64}?)*PK\x03\x04.{26}"  # folders may come first
    rb"(\[Content_Types]|_rels/|docProps/|xl/[\w/]+\.(xml|bin|vml|png|jp)|mimetype(?!\w*\.))"
)
_ARCHIVE_NAME = re.compile(r"\.(zip|tar|tgz|tbz2?|txz|tar\.(gz|bz2|xz|zst))$", re.IGNORECASE)
_WEB_PAGE = re.compile(
    rb"(\xef\xbb\xbf)?\s*<(!doctype|html|head|body|meta|script|title|\?xml|!--)", re.IGNORECASE
)
#: What the libraries raise for bad bytes. IndexError comes from damaged deflate64.
_GENERAL_FAULTS = (EOFError, IndexError, OSError, RuntimeError, ValueError)
_OWN_FAULTS = (isal_zlib.error, lzma.LZMAError, tarfile.TarError, zipfile.BadZipFile, zlib.error)
_FAULTS: tuple[Any, ...] = _GENERAL_FAULTS + _OWN_FAULTS

#: The name and bytes of each member of an archive. They can be read until the next is sought.
_Entries = Iterator[tuple[str, Iterable[bytes]]]


class BadFile(InputError):
    """A file is not what it should be. The message names it."""


class NeedsWholeFile(BadFile):
    """This zip can only be read by way of its directory, which is at its end."""


class Stream(io.RawIOBase):
    """Chunks of bytes as a file that cannot seek. `head` shows its start without using it up."""

    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks = filter(None, chunks)
        self.head = b""
        while len(self.head) < _HEAD_BYTES and (chunk := next(self._chunks, b"")):
            self.head += chunk
        self._begun = io.BytesIO(self.head)

    @property
    def is_zip(self) -> bool:
        return self.head.startswith((_ZIP_START, _ZIP_END)) and not DOCUMENT.match(self.head)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not (count := self._begun.readinto(buffer)):
            self._begun = io.BytesIO(next(self._chunks, b""))
            count = self._begun.readinto(buffer)
        return count

    def chunks(self) -> Iterator[bytes]:
        """All that is left, without a copy."""
        yield self._begun.read()
        yield from self._chunks


@dataclass(frozen=True)
class Member:
    """A file: the outermost one, or one in an archive. It can be read until the next is sought."""

    trail: tuple[str, ...]  # the outermost file's location, then its name in each archive
    name: str
    stream: Stream
    alone: bool = True  # it is known that the outermost file holds no other
    layers: int = 0  # of packing that have been taken off it

    @property
    def place(self) -> str:
        return " > ".join(self.trail)


@dataclass(frozen=True)
class Unpacker:
    """`wanted` says by name which members of an archive to open; archives in it always are.

    `most_bytes` limits each unpacked stream. `watch` may wrap the bytes of each member as stored.
    """

    wanted: Callable[[str], bool] = lambda name: True
    most_bytes: int | None = None
    watch: Callable[[Member], Iterable[bytes]] = lambda member: member.stream.chunks()

    def members_of_file(self, path: Path, location: str, name: str) -> Generator[Member]:
        """The files in a file on disk. A zip is read by way of its directory."""
        with path.open("rb") as file:
            outer = Member((location,), name, Stream(file_chunks(file)))
            if not outer.stream.is_zip:
                yield from self.members(outer)
                return
            try:
                archive = zipfile.ZipFile(file)
            except _FAULTS as error:
                why = "a zip without a directory: it may be cut short"
                raise _damaged(location, why) from error
            infos = [info for info in archive.infolist() if not _is_clutter(info.filename)]
            entries = ((info.filename, _zip_member(archive, info, location)) for info in infos)
            yield from self._wanted_members(entries, outer, alone=len(infos) == 1)

    def members(self, outer: Member) -> Generator[Member]:
        """The files in `outer`: itself, if it is not packed."""
        place = outer.place
        if outer.layers > _MOST_LAYERS:
            raise _damaged(place, f"it is packed more than {_MOST_LAYERS} layers deep")
        stream = Stream(self._limited(outer))
        outer = replace(outer, stream=stream)
        if magic := next((magic for magic in _COMPRESSIONS if re.match(magic, stream.head)), None):
            unpacked = Stream(_explained(_COMPRESSIONS[magic](stream), place))
            yield from self.members(replace(outer, stream=unpacked, layers=outer.layers + 1))
        elif stream.is_zip:
            yield from self._wanted_members(_streamed_zip_entries(stream, place), outer)
        elif stream.head[257:263] in (b"ustar\0", b"ustar "):
            yield from self._wanted_members(_tar_entries(stream, place), outer)
        else:
            yield outer

    def _wanted_members(
        self, entries: _Entries, outer: Member, alone: bool = False
    ) -> Iterator[Member]:
        for count, (stored_name, chunks) in enumerate(entries):
            if count == _MOST_MEMBERS:
                raise _damaged(outer.place, f"it has more than {_MOST_MEMBERS:,} members")
            if _is_clutter(stored_name):
                continue
            name = PurePosixPath(stored_name.replace("\\", "/")).as_posix()
            if alone or self.wanted(name) or _ARCHIVE_NAME.search(name):
                inner = Member((*outer.trail, name), name, Stream(chunks), alone, outer.layers + 1)
                yield from self.members(replace(inner, stream=Stream(self.watch(inner))))

    def _limited(self, member: Member) -> Iterator[bytes]:
        total = 0
        for chunk in member.stream.chunks():
            total += len(chunk)
            if self.most_bytes is not None and total > self.most_bytes:
                raise too_long(member.place, self.most_bytes)
            yield chunk


def file_chunks(file: Any) -> Iterator[bytes]:
    """The first chunks are small, as a decompressor loses the one in which it meets a cut."""
    size = _FIRST_CHUNK_BYTES
    while chunk := file.read(size):
        yield chunk
        size = min(2 * size, _CHUNK_BYTES)


def is_web_page(head: bytes) -> bool:
    return bool(_WEB_PAGE.match(head))


def too_long(place: str, most_bytes: int) -> BadFile:
    return BadFile(
        f"{place} runs past {most_bytes:,} bytes, far more than its card's rows need, and was "
        "stopped. Check that it is the right file; if it is, set `max_bytes` on the card."
    )


def _is_clutter(name: str) -> bool:
    """A folder, or what macOS adds to an archive."""
    return name.endswith("/") or PurePosixPath(name).name.startswith(("._", ".DS_Store"))


def _sections(new_decompressor: Callable[[], Any], packed: Stream) -> Iterator[bytes]:
    """Parallel compressors write many sections, one after another. Tapes and xz pad with zeros.

    `bz2.open` and `lzma.open` would stop in silence at padding, or at a damaged section.
    """
    chunks = packed.chunks()
    for data in chunks:
        while data := data.lstrip(b"\0\r\n"):
            section = new_decompressor()
            yield section.decompress(data, _CHUNK_BYTES)
            while not section.eof:
                data = b""
                if section.needs_input and not (data := next(chunks, b"")):
                    raise EOFError
                yield section.decompress(data, _CHUNK_BYTES)
            data = section.unused_data


def _zip_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo, place: str) -> Iterator[bytes]:
    if member.flag_bits & 1:
        raise BadFile(f"{place} has a password. {_UNPACK_IT}")
    with _faults_explained(place), archive.open(member) as file:
        yield from file_chunks(file)


def _streamed_zip_entries(stream: Stream, place: str) -> _Entries:
    import stream_unzip  # it brings asyncio and ciphers, which nothing else needs

    def packed() -> Iterator[bytes]:
        """stream-unzip does not read the directory, so it would miss a cut there."""
        tail = b""
        for chunk in stream.chunks():
            tail = (tail + chunk)[-_ZIP_END_BYTES - _MOST_ZIP_COMMENT_BYTES :]
            yield chunk
        if not 0 <= tail.rfind(_ZIP_END) <= len(tail) - _ZIP_END_BYTES:
            raise EOFError

    def explained(items: Iterable[Any]) -> Iterator[Any]:
        with _faults_explained(place):
            try:
                yield from items
            except (stream_unzip.UnsupportedFeatureError, stream_unzip.MissingPasswordError):
                raise NeedsWholeFile(
                    f"{place} is a zip that cannot be read as a stream. {_UNPACK_IT}"
                ) from None

    for name, _, chunks in explained(stream_unzip.stream_unzip(packed(), chunk_size=_CHUNK_BYTES)):
        content = explained(chunks)
        yield name.decode(errors="replace"), content
        for _ in content:  # the next member lies behind this one
            pass


def _tar_entries(stream: Stream, place: str) -> _Entries:
    """Only plain files have bytes. Anything else is named as a zip names a folder."""
    with (
        _faults_explained(place),
        tarfile.open(fileobj=stream, mode="r|", bufsize=64 << 10) as archive,
    ):
        for member in archive:
            if member.isfile():
                yield member.name, _explained(file_chunks(archive.extractfile(member)), place)
            else:
                yield f"{member.name}/", ()
    for _ in stream.chunks():  # a compressor's own checksum comes last
        pass


def _explained(chunks: Iterable[bytes], place: str) -> Iterator[bytes]:
    with _faults_explained(place):
        yield from chunks


@contextmanager
def _faults_explained(place: str) -> Iterator[None]:
    try:
        yield
    except QfbenchError:  # a fault of a layer around this one
        raise
    except NotImplementedError as error:
        raise BadFile(f"{place}: {error}. {_UNPACK_IT}") from error
    except _FAULTS as error:
        if getattr(error, "errno", None) not in (None, errno.EINVAL):  # the disk's fault
            raise
        if re.search("EOFError|Truncated|end of data", repr(error)):
            raise BadFile(f"{place} is cut short: it ends too early. {GET_AGAIN}") from error
        raise _damaged(place, str(error) or type(error).__name__) from error


def _damaged(place: str, why: str) -> BadFile:
    return BadFile(f"{place} is damaged ({why}). {GET_AGAIN}")
