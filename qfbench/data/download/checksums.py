"""Holding files to the sizes and checksums on their card."""

import hashlib
from collections.abc import Iterable, Iterator
from pathlib import Path

from qfbench.data.download.cards import File
from qfbench.data.files.streams import CHUNK_BYTES, BadFile, file_chunks
from qfbench.data.observer import Observer
from qfbench.data.store.manifest import SourceFile

_CURE = "Get the file again. If it is a part of the data on purpose, take a sample with --rows."


class WrongChecksum(BadFile):
    def __init__(self, place: str, kind: str, found: str, expected: str) -> None:
        super().__init__(
            f"{place} has the wrong checksum: its {kind} is {found}, and the card's is "
            f"{expected}. {_CURE}"
        )


def verify_file(path: Path, location: str, expected: File | None, observer: Observer) -> SourceFile:
    """Hash the file for the manifest, and raise unless it is the `expected` one."""
    wanted = {"sha256": expected.sha256, "md5": expected.md5} if expected else {}
    kinds = {"sha256", *(kind for kind, value in wanted.items() if value)}
    digests = {kind: hashlib.new(kind, usedforsecurity=False) for kind in kinds}
    size = path.stat().st_size
    with path.open("rb") as file:
        for chunk in file_chunks(file, CHUNK_BYTES):
            observer.progress(f"checking {path.name}", file.tell(), size, "bytes")
            for digest in digests.values():
                digest.update(chunk)
    for kind, value in wanted.items():
        if value and digests[kind].hexdigest() != value:
            raise WrongChecksum(location, kind, digests[kind].hexdigest(), value)
    if expected and expected.bytes not in (None, size):
        raise BadFile(f"{location} has {size:,} bytes, not the card's {expected.bytes:,}. {_CURE}")
    sha256 = digests["sha256"].hexdigest()
    return SourceFile(location=location, bytes=size, sha256=sha256, verified=any(wanted.values()))


def verified_chunks(chunks: Iterable[bytes], sha256: str, place: str) -> Iterator[bytes]:
    """Pass `chunks` on, and raise at their end unless they have this checksum."""
    digest = hashlib.sha256()
    for chunk in chunks:
        digest.update(chunk)
        yield chunk
    if digest.hexdigest() != sha256:
        raise WrongChecksum(place, "sha256", digest.hexdigest(), sha256)
