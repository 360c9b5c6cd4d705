"""A user's file without its packing. The content decides, never the file's name."""

import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path, PurePosixPath
from typing import IO

from qfbench.core.errors import InputError
from qfbench.data.files import archives
from qfbench.data.files.compression import Codec, TrailingJunk, codec_of
from qfbench.data.files.streams import Stream, file_chunks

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
        archives.refuse_too_deep(str(path), n_layers)
    return content


def _unpacker(outer: Content) -> Callable[[], Iterable[bytes]] | None:
    """The function that takes one layer of packing off `outer`, if it has any."""
    place = str(outer.path)
    if codec := codec_of(outer.head):
        return partial(_decompressed, outer, codec)
    if outer.head.startswith((archives.ZIP_MAGIC, archives.ZIP_END_MAGIC)):
        with outer.seekable() as file, archives.open_zip(file, place) as archive:
            names = archive.namelist()
        if "[Content_Types].xml" in names:
            return None
        if "content.xml" in names and "mimetype" in names:
            raise InputError(f"{place} is an OpenDocument file. Save it as xlsx or CSV.")
        return partial(_zip_member, outer, _only_table(names, place))
    if archives.is_tar(outer.head):
        names = [name for name, _ in archives.tar_entries(outer.stream(), place)]
        return partial(_tar_member, outer, _only_table(names, place))
    return None


def _decompressed(outer: Content, codec: Codec) -> Iterator[bytes]:
    with suppress(TrailingJunk):  # as Python's own bz2 and lzma do
        yield from codec(outer.stream(), str(outer.path))


def _zip_member(outer: Content, name: str) -> Iterator[bytes]:
    with outer.seekable() as file, archives.open_zip(file, str(outer.path)) as archive:
        yield from archives.zip_content(archive, archive.getinfo(name), str(outer.path))


def _tar_member(outer: Content, name: str) -> Iterator[bytes]:
    for other, stream in archives.tar_entries(outer.stream(), str(outer.path)):
        if other == name:
            yield from stream


def _only_table(names: Sequence[str], place: str) -> str:
    files = [name for name in names if not name.endswith("/")]
    tables = [n for n in files if not PurePosixPath(n).name.lower().startswith(_COMPANIONS)]
    if len(tables) != 1:
        some = f" ({', '.join(tables[:4])})" if tables else ""
        raise InputError(f"{place} holds {len(tables)} files{some}. Unpack it, and name one table.")
    return tables[0]
