"""DATA_DIR/raw/: fetched files, whole or half, until their data set is prepared.

Here too are the checks of a file against its card, and of the disk for room.
"""

import hashlib
import re
import shutil
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import AbstractContextManager, closing, suppress
from pathlib import Path

from rich.filesize import decimal

from qfbench.core import migrations
from qfbench.core.errors import InputError, QfbenchError
from qfbench.core.files import write_json
from qfbench.core.monitor import Progress
from qfbench.data.fetch.cards import File, card_paths, read_card
from qfbench.data.fetch.http import FileVersion, Network, Transfer, without_secrets
from qfbench.data.read.unpack import BadFile, file_chunks
from qfbench.data.store.manifest import SourceFile, is_prepared, lock_of, locked

_CURE = "Get the file again. If it is a part of the data on purpose, take a sample with --rows."
_RAW, _PARTIAL = "raw", ".partial"


class NoRoom(QfbenchError):
    """On the disk, so another source would not help."""


class RawFile:
    """The local copy of a URL. It has its own name only once it is whole."""

    def __init__(self, data_dir: Path, file: File, network: Network) -> None:
        self._data_dir, self._file, self._network = data_dir, file, network
        self._progress = network.progress
        self._folder = data_dir / _RAW / hashlib.sha256(file.url.encode()).hexdigest()[:12]
        name = re.sub(r"[^A-Za-z0-9._-]", "_", file.file_name)[-100:].strip(".") or "file"
        self.path = self._folder / name
        self._partial = self._folder / _PARTIAL
        self._partial_version = self._folder / ".partial.json"
        self._stated_size = file.bytes  # by the card, and then by the host

    def lock(self) -> AbstractContextManager[None]:
        message = f"waiting for another download of {self.path.name}"
        return locked(lock_of(self._folder), lambda: self._progress.note(message))

    @property
    def size(self) -> int | None:
        """Of the whole file, if it is known yet."""
        return self.bytes_held if self.path.exists() else self._stated_size

    @property
    def bytes_held(self) -> int:
        return sum(path.stat().st_size for path in (self.path, self._partial) if path.exists())

    def fetch(self, most_bytes: int, verify: bool, check_room: Callable[[], None]) -> SourceFile:
        """Complete the copy. With `verify`, check it against the card, and delete a wrong one.

        `check_room` is called when a reply has given the file's size, before its body is written.
        """
        file, progress = self._file, self._progress
        record = SourceFile(location=without_secrets(file.url))
        is_new = not self.bytes_held
        if not self.path.exists():
            transfer = Transfer(self._network, file.url, most_bytes, file if verify else None)
            self._complete(transfer, check_room)
        try:
            if verify:
                verify_file(self.path, record, file, progress)
            return record
        except BadFile:
            self.delete()
            if is_new:
                raise
        progress.warn(f"the copy of {self.path.name} was wrong; fetching it again")
        return self.fetch(most_bytes, verify, check_room)

    def delete(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)

    def delete_unless_needed(self, besides: str) -> None:
        """Keep the copy only if another card that is not prepared yet names its URL."""
        if not self._folder.exists():
            return
        with self.lock():
            for name, path in card_paths(self._data_dir).items():
                if name != besides and not is_prepared(self._data_dir, name) and self._is_on(path):
                    if self.path.exists():
                        self._progress.note(f"kept {self.path} for {name}, which is not prepared")
                    return
            self.delete()

    def _is_on(self, card_path: Path) -> bool:
        try:
            return any(file.url == self._file.url for file in read_card(card_path).files)
        except InputError:
            return False

    def _complete(self, transfer: Transfer, check_room: Callable[[], None]) -> None:
        """Fetch what is missing. What has arrived is kept for the next call, if it may be right."""
        self._folder.mkdir(parents=True, exist_ok=True)
        with suppress(InputError):  # without a usable version, the transfer starts afresh
            version = migrations.PARTIAL_DOWNLOAD.read(self._partial_version, FileVersion, cure="")
            # The last byte is asked for again, so that even a whole file has a range to ask for.
            transfer.resume(max(0, self.bytes_held - 1), version)
        try:
            with self._partial.open("ab") as file, closing(transfer.pieces()) as pieces:
                for piece in pieces:
                    if piece.begins_reply:
                        # Cut first, so that no kill can leave old bytes beside the new version.
                        file.truncate(piece.offset)
                        self._note_version(transfer.version)
                        check_room()
                    file.write(piece.data)
                    file.flush()
        except BadFile:
            self.delete()
            raise
        except OSError as error:
            error.filename = error.filename or str(self.path)
            raise
        finally:
            if not self.bytes_held:
                self.delete()
        self._partial.replace(self.path)
        self._partial_version.unlink(missing_ok=True)

    def _note_version(self, version: FileVersion) -> None:
        """The one that the bytes on disk are of."""
        self._stated_size = version.size or self._file.bytes
        document = {"format": migrations.PARTIAL_DOWNLOAD.newest, **version.model_dump()}
        write_json(self._partial_version, document)


def half_fetched(data_dir: Path) -> list[Path]:
    """Each of these files is in a folder of its own, which `lock_of` guards."""
    return sorted(data_dir.glob(f"{_RAW}/*/{_PARTIAL}"))


def verify_file(path: Path, record: SourceFile, expected: File | None, progress: Progress) -> None:
    """Put the file's size and hash in `record`, and raise unless it is the `expected` one."""
    wanted = {"sha256": expected.sha256, "md5": expected.md5} if expected else {}
    kinds = {"sha256", *(kind for kind, value in wanted.items() if value)}
    digests = {kind: hashlib.new(kind, usedforsecurity=False) for kind in kinds}
    location, size = record.location, path.stat().st_size
    with path.open("rb") as file, progress.start(f"checking {path.name}", "bytes") as activity:
        for chunk in file_chunks(file):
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
            f"{place} has the wrong checksum: its {kind} is {found}, and should be "
            f"{expected}. {_CURE}"
        )


def require_room(
    folder: Path, name: str, copies: Collection[RawFile], working: int = 0, estimate: int = 0
) -> None:
    """For what is missing of `copies`, and for `working` bytes besides.

    `estimate` is a card's, of all its files together. It counts while the size of one is unknown.
    """
    n_bytes = sum(copy.size or copy.bytes_held for copy in copies)
    if any(copy.size is None for copy in copies):
        n_bytes = max(n_bytes, estimate)
    n_bytes += working - sum(copy.bytes_held for copy in copies)
    existing = next(path for path in (folder, *folder.resolve().parents) if path.exists())
    if (free := shutil.disk_usage(existing).free) < n_bytes:
        sample = " A sample, taken with --rows, needs less." if estimate else ""
        raise NoRoom(
            f"preparing {name} needs about {decimal(n_bytes)} of disk, and {folder} has "
            f"{decimal(free)} free. Free some space, or choose another --data-dir.{sample}"
        )
