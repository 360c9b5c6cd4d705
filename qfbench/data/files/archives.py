"""Finding the files inside gz, bz2, xz, zip and tar, nested in any order.

Formats are told by content. A member's name is only ever compared and shown, never opened.
"""

import lzma
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import IO

from qfbench.data.files import zip_stream
from qfbench.data.files.streams import (
    CHUNK_BYTES,
    GET_AGAIN,
    BadFile,
    Stream,
    codec_of,
    corrupt,
    cut_short,
    decompress,
    file_chunks,
    is_web_page,
    limited,
)

_MOST_LAYERS = 8
_MOST_MEMBERS = 100_000
_TAR_BLOCK = 512
_COMPRESSED = re.compile(r"\.(gz|bz2|xz)$", re.IGNORECASE)
_ARCHIVE = re.compile(r"\.(zip|tar|tgz|tbz2?|txz|tar\.(gz|bz2|xz))$", re.IGNORECASE)
_ZIP_FAULTS = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, ValueError, RuntimeError)


@dataclass(frozen=True)
class Member:
    """A file: the outermost one, or one in an archive. It can be read until the next is sought."""

    trail: tuple[str, ...]  # the outermost file's location, then its name in each archive
    name: str
    stream: Stream
    alone: bool = True  # it is known that the outermost file holds no other
    layers: int = 0

    @property
    def place(self) -> str:
        return " > ".join(self.trail)


def plain_name(name: str) -> str:
    """A name without its compression's suffix."""
    return _COMPRESSED.sub("", name)


@dataclass(frozen=True)
class Unpacker:
    """`wanted` says by name which members of an archive to open; archives in it always are.

    `most_bytes` limits each unpacked stream. `watch` may wrap the bytes of each member as stored.
    """

    wanted: Callable[[str], bool] = lambda name: True
    most_bytes: int | None = None
    watch: Callable[[Member], Iterable[bytes]] = lambda member: member.stream

    def members_of_file(
        self, file: IO[bytes], location: str, name: str
    ) -> Generator[Member, None, None]:
        """The files in a file that is open at its start and can seek."""
        is_zip = file.read(4) == zip_stream.MAGIC
        file.seek(0)
        outer = Member((location,), name, Stream(file_chunks(file)))
        yield from self._zip_members(file, outer) if is_zip else self.members(outer)

    def members(self, outer: Member) -> Generator[Member, None, None]:
        """The files in `outer`: itself, if it is no archive."""
        if outer.layers > _MOST_LAYERS:
            raise corrupt(outer.place, f"it is packed more than {_MOST_LAYERS} layers deep")
        stream = Stream(limited(outer.stream, self.most_bytes, outer.place))
        outer = replace(outer, stream=stream, layers=outer.layers + 1)
        if codec := codec_of(stream):
            yield from self.members(
                replace(outer, stream=Stream(decompress(stream, codec, outer.place)))
            )
        elif (head := stream.peek(_TAR_BLOCK)).startswith(zip_stream.MAGIC):
            yield from self._entries(zip_stream.zip_entries(stream, outer.place), outer, False)
        elif head[257:262] == b"ustar":
            yield from self._entries(_tar_entries(stream, outer.place), outer, False)
        elif is_web_page(head):
            raise BadFile(f"{outer.place} is a web page, not data. {GET_AGAIN}")
        else:
            yield outer

    def _zip_members(self, file: IO[bytes], outer: Member) -> Iterator[Member]:
        try:
            archive = zipfile.ZipFile(file)
        except (*_ZIP_FAULTS, OSError) as error:
            raise corrupt(outer.place, "a zip without a directory: it may be cut short") from error
        with archive:
            infos = [info for info in archive.infolist() if not _is_clutter(info.filename)]
            entries = ((i.filename, Stream(_zip_content(archive, i, outer.place))) for i in infos)
            yield from self._entries(entries, outer, alone=len(infos) == 1)

    def _entries(
        self, entries: Iterable[tuple[str, Stream]], outer: Member, alone: bool
    ) -> Iterator[Member]:
        for count, (stored_name, stream) in enumerate(entries):
            if count == _MOST_MEMBERS:
                raise corrupt(outer.place, f"it has more than {_MOST_MEMBERS:,} members")
            name = PurePosixPath(stored_name.replace("\\", "/")).as_posix()
            if _is_clutter(stored_name) or not (
                alone or self.wanted(name) or _ARCHIVE.search(name)
            ):
                continue
            inner = Member((*outer.trail, name), name, stream, alone, outer.layers)
            yield from self.members(replace(inner, stream=Stream(self.watch(inner))))


def _is_clutter(name: str) -> bool:
    """A folder, or what macOS adds to an archive."""
    return name.endswith("/") or PurePosixPath(name).name.startswith(("._", ".DS_Store"))


def _zip_content(archive: zipfile.ZipFile, info: zipfile.ZipInfo, place: str) -> Iterator[bytes]:
    if info.flag_bits & 1:
        raise BadFile(f"{place} has a password. Unpack it, and pass what it holds.")
    try:
        with archive.open(info) as file:
            yield from file_chunks(file, CHUNK_BYTES)
    except EOFError as error:
        raise cut_short(place) from error
    except NotImplementedError as error:
        raise BadFile(f"{place}: {error}. Unpack it, and pass what it holds.") from error
    except (*_ZIP_FAULTS, OSError) as error:
        raise corrupt(place, error) from error


def _tar_entries(stream: Stream, place: str) -> Iterator[tuple[str, Stream]]:
    try:
        with tarfile.open(fileobj=stream, mode="r|", bufsize=64 << 10) as archive:  # type: ignore[call-overload]
            for info in archive:
                file = archive.extractfile(info) if info.isfile() else None
                name = info.name if file else f"{info.name}/"
                yield name, Stream(_tar_content(file, place) if file else ())
    except tarfile.TarError as error:
        raise _tar_fault(place, error) from error
    stream.skip_rest()  # a compressor's own checksum comes last


def _tar_content(file: IO[bytes], place: str) -> Iterator[bytes]:
    try:
        yield from file_chunks(file, 64 << 10)
    except tarfile.TarError as error:
        raise _tar_fault(place, error) from error


def _tar_fault(place: str, error: tarfile.TarError) -> BadFile:
    return cut_short(place) if "end of data" in str(error) else corrupt(place, error)
