"""A file's bytes, whatever it is packed in. The content decides, never the file's name."""

import bz2
import gzip
import io
import lzma
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePosixPath
from typing import IO, Any

import pyarrow as pa

from qfbench.core.errors import InputError

_DEEPEST_PACKING = 3
_DAMAGE = (EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, tarfile.TarError)
_COMPANIONS = ("readme", "license", "licence", ".")


@contextmanager
def unpacked(path: Path) -> Iterator[IO[bytes]]:
    """The innermost stream. A workbook is a zip file too, and is left whole."""
    try:
        with ExitStack() as stack:
            stream: Any = stack.enter_context(path.open("rb"))
            for _ in range(_DEEPEST_PACKING):
                inner = _unpack_once(stream, path, stack)
                if inner is None:
                    break
                stream = stack.enter_context(io.BufferedReader(inner, 2**16))
            yield stream
    except (*_DAMAGE, OSError) as error:
        if isinstance(error, OSError) and error.errno:
            raise
        raise InputError(
            f"{path} is cut short or damaged ({error}). Copy or save it again."
        ) from error


@contextmanager
def unpacked_file(path: Path) -> Iterator[IO[bytes]]:
    """As `unpacked`, for the formats that jump about in their file."""
    with unpacked(path) as stream:
        if isinstance(getattr(stream, "raw", None), io.FileIO):
            yield stream
            return
        with tempfile.TemporaryFile() as copy:
            shutil.copyfileobj(stream, copy)
            copy.seek(0)
            yield copy


def _unpack_once(stream: Any, path: Path, stack: ExitStack) -> Any:
    head = stream.peek(512)[:512]
    if head.startswith(b"\x1f\x8b"):
        return gzip.GzipFile(fileobj=stream)
    if head.startswith(b"BZh") and head[4:10] in (b"1AY&SY", b"\x17rE8P\x90"):
        return bz2.BZ2File(stream)
    if head.startswith(b"\xfd7zXZ\x00"):
        return lzma.LZMAFile(stream)
    if head.startswith(b"\x28\xb5\x2f\xfd"):
        return pa.CompressedInputStream(stream, "zstd")
    if head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return _zip_member(stream, path)
    if head[257:263] in (b"ustar\x00", b"ustar "):
        archive = stack.enter_context(tarfile.TarFile(fileobj=stream))
        names = [member.name for member in archive if member.isfile()]
        return archive.extractfile(_only_table(names, path))
    return None


def _zip_member(stream: IO[bytes], path: Path) -> IO[bytes] | None:
    archive = zipfile.ZipFile(stream)
    names = [member.filename for member in archive.infolist() if not member.is_dir()]
    if "[Content_Types].xml" in names:
        stream.seek(0)
        return None
    if "content.xml" in names and "mimetype" in names:
        raise InputError(f"{path} is an OpenDocument file. Save it as xlsx or CSV.")
    try:
        return archive.open(_only_table(names, path))
    except RuntimeError as error:  # a password, or a method that Python lacks
        raise InputError(f"{path} cannot be unpacked here ({error}). Unpack it first.") from error


def _only_table(names: Sequence[str], path: Path) -> str:
    tables = [n for n in names if not PurePosixPath(n).name.lower().startswith(_COMPANIONS)]
    if len(tables) != 1:
        some = f" ({', '.join(tables[:4])})" if tables else ""
        raise InputError(f"{path} holds {len(tables)} files{some}. Unpack it, and name one table.")
    return tables[0]
