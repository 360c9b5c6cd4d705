"""Finding a publisher's files inside compressions and archives, nested in any order.

All is read as a stream, and nothing is unpacked to disk.
"""

import re
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import IO

from qfbench.data.files import archives
from qfbench.data.files.compression import codec_of
from qfbench.data.files.streams import (
    GET_AGAIN,
    BadFile,
    Stream,
    corrupt,
    file_chunks,
    is_web_page,
    limited,
)

_MOST_MEMBERS = 100_000
_COMPRESSED = re.compile(r"\.(gz|bz2|xz|zst)$", re.IGNORECASE)
_ARCHIVE = re.compile(r"\.(zip|tar|tgz|tbz2?|txz|tar\.(gz|bz2|xz|zst))$", re.IGNORECASE)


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
        is_zip = file.read(len(archives.ZIP_MAGIC)) == archives.ZIP_MAGIC
        file.seek(0)
        outer = Member((location,), name, Stream(file_chunks(file)))
        if not is_zip:
            yield from self.members(outer)
            return
        with archives.open_zip(file, location) as archive:
            infos = [info for info in archive.infolist() if not _is_clutter(info.filename)]
            entries = (
                (info.filename, Stream(archives.zip_content(archive, info, location)))
                for info in infos
            )
            yield from self._wanted_members(entries, outer, alone=len(infos) == 1)

    def members(self, outer: Member) -> Generator[Member, None, None]:
        """The files in `outer`: itself, if it is no archive."""
        place = outer.place
        archives.refuse_too_deep(place, outer.layers)
        stream = Stream(limited(outer.stream, self.most_bytes, place))
        outer = replace(outer, stream=stream, layers=outer.layers + 1)
        head = stream.peek(archives.HEAD_BYTES)
        if codec := codec_of(head):
            yield from self.members(replace(outer, stream=Stream(codec(stream, place))))
        elif head.startswith(archives.ZIP_MAGIC):
            yield from self._wanted_members(archives.streamed_zip_entries(stream, place), outer)
        elif archives.is_tar(head):
            yield from self._wanted_members(archives.tar_entries(stream, place), outer)
        elif is_web_page(head):
            raise BadFile(f"{place} is a web page, not data. {GET_AGAIN}")
        else:
            yield outer

    def _wanted_members(
        self, entries: archives.Entries, outer: Member, alone: bool = False
    ) -> Iterator[Member]:
        for count, (stored_name, stream) in enumerate(entries):
            if count == _MOST_MEMBERS:
                raise corrupt(outer.place, f"it has more than {_MOST_MEMBERS:,} members")
            if _is_clutter(stored_name):
                continue
            name = PurePosixPath(stored_name.replace("\\", "/")).as_posix()
            if alone or self.wanted(name) or _ARCHIVE.search(name):
                inner = Member((*outer.trail, name), name, stream, alone, outer.layers)
                yield from self.members(replace(inner, stream=Stream(self.watch(inner))))


def _is_clutter(name: str) -> bool:
    """A folder, or what macOS adds to an archive."""
    return name.endswith("/") or PurePosixPath(name).name.startswith(("._", ".DS_Store"))
