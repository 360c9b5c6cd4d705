"""Checking files against the sizes and checksums on their card, and the disk for room."""

import hashlib
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from rich.filesize import decimal

from qfbench.core.errors import QfbenchError
from qfbench.core.progress import Progress
from qfbench.data.download.cards import File
from qfbench.data.files.streams import CHUNK_BYTES, BadFile, file_chunks
from qfbench.data.store.manifest import SourceFile

_CURE = "Get the file again. If it is a part of the data on purpose, take a sample with --rows."


def verify_file(path: Path, record: SourceFile, expected: File | None, progress: Progress) -> None:
    """Put the file's size and hash in `record`, and raise unless it is the `expected` one."""
    wanted = {"sha256": expected.sha256, "md5": expected.md5} if expected else {}
    kinds = {"sha256", *(kind for kind, value in wanted.items() if value)}
    digests = {kind: hashlib.new(kind, usedforsecurity=False) for kind in kinds}
    location, size = record.location, path.stat().st_size
    with path.open("rb") as file, progress.start(f"checking {path.name}", "bytes") as activity:
        for chunk in file_chunks(file, CHUNK_BYTES):
            activity.advance(file.tell(), size)
            for digest in digests.values():
                digest.update(chunk)
    for kind, value in wanted.items():
        if value:
            _require_checksum(location, kind, digests[kind].hexdigest(), value)
    if expected and expected.bytes not in (None, size):
        raise BadFile(f"{location} has {size:,} bytes, not the card's {expected.bytes:,}. {_CURE}")
    record.bytes, record.sha256 = size, digests["sha256"].hexdigest()
    record.verified = any(wanted.values())


def verified_chunks(chunks: Iterable[bytes], sha256: str, place: str) -> Iterator[bytes]:
    """Pass `chunks` on, and raise at their end unless they have this checksum."""
    digest = hashlib.sha256()
    for chunk in chunks:
        digest.update(chunk)
        yield chunk
    _require_checksum(place, "sha256", digest.hexdigest(), sha256)


def _require_checksum(place: str, kind: str, found: str, expected: str) -> None:
    if found != expected:
        raise BadFile(
            f"{place} has the wrong checksum: its {kind} is {found}, and the card's is "
            f"{expected}. {_CURE}"
        )


def require_room(folder: Path, n_bytes: int, purpose: str) -> None:
    existing = next(path for path in (folder, *folder.resolve().parents) if path.exists())
    if (free := shutil.disk_usage(existing).free) < n_bytes:
        raise QfbenchError(
            f"{purpose} needs about {decimal(n_bytes)} of disk, and {folder} has {decimal(free)} "
            "free. Free some space, choose another --data-dir, or take a sample with --rows."
        )
