"""The files in a zip or a tar. A member's name is only ever compared and shown, never opened."""

import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import IO

from qfbench.core.errors import QfbenchError
from qfbench.data.files.streams import CHUNK_BYTES, BadFile, Stream, corrupt, cut_short, file_chunks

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
