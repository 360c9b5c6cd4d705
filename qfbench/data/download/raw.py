"""DATA_DIR/raw/: fetched files, whole or half, until their data set is prepared."""

import dataclasses
import hashlib
import json
import re
import shutil
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from qfbench.core.files import write_json
from qfbench.data.download.cards import File
from qfbench.data.download.checksums import verify_file
from qfbench.data.download.disk import require_room
from qfbench.data.download.network import Network, public
from qfbench.data.download.transfer import Expected, Transfer, Version
from qfbench.data.files.streams import BadFile
from qfbench.data.store.folders import locked
from qfbench.data.store.manifest import SourceFile

_FORMAT = 1


class RawFile:
    """The local copy of a URL. It has its own name only once it is whole."""

    def __init__(self, data_dir: Path, file: File) -> None:
        self.file, self.url = file, file.url or ""
        key = hashlib.sha256(self.url.encode()).hexdigest()[:12]
        name = re.sub(r"[^A-Za-z0-9._-]", "_", file.file_name)[-100:].strip(".") or "file"
        self.folder = data_dir / "raw" / key
        self.path = self.folder / name
        self._partial, self._state = self.folder / ".partial", self.folder / ".partial.json"

    @contextmanager
    def lock(self, network: Network) -> Iterator[None]:
        message = f"waiting for another download of {self.path.name}"
        path = self.folder.with_name(f".{self.folder.name}.lock")
        with locked(path, lambda: network.observer.note(message)):
            yield

    @property
    def bytes_missing(self) -> int:
        """What is still to be fetched, as far as the card knows."""
        return 0 if self.path.exists() else max(0, (self.file.bytes or 0) - self._bytes_held())

    def fetch(self, network: Network, expected: Expected) -> None:
        """Complete the copy. What has arrived is kept for the next call, whatever goes wrong."""
        if self.path.exists():
            return
        self.folder.mkdir(parents=True, exist_ok=True)
        transfer = Transfer(network, self.url, expected)
        if version := self._held_version():
            # The last byte is asked for again, so that even a whole file has a range to ask for.
            transfer.offset, transfer.version = max(0, self._bytes_held() - 1), version
        try:
            self._write(transfer)
        except BadFile:
            self.drop()
            raise
        finally:
            if not self._bytes_held():
                self.drop()
        self._partial.replace(self.path)
        self._state.unlink(missing_ok=True)

    def fetch_verified(self, network: Network, most_bytes: int) -> SourceFile:
        """As `fetch`, and hold the copy to the card. A wrong one is dropped."""
        is_new = not self.path.exists() and not self._bytes_held()
        self.fetch(network, Expected(most_bytes, self.file.bytes, self.file.has_checksum))
        try:
            return verify_file(self.path, public(self.url), self.file, network.observer)
        except BadFile:
            self.drop()
            if is_new:
                raise
        network.observer.warn(f"the copy of {self.path.name} was wrong; fetching it again")
        return self.fetch_verified(network, most_bytes)

    def drop(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def _write(self, transfer: Transfer) -> None:
        try:
            with self._partial.open("ab") as file:

                def starting() -> None:
                    file.truncate(transfer.offset)  # first, so that no kill pairs old with new
                    state = {"format": _FORMAT, **dataclasses.asdict(transfer.version)}
                    missing = (transfer.version.size or 0) - transfer.offset
                    require_room(self.folder.parent, missing, f"fetching {self.path.name}")
                    write_json(self._state, state)

                transfer.starting = starting
                with closing(transfer.pieces()) as pieces:
                    for _, chunk in pieces:
                        file.write(chunk)
                        file.flush()
        except OSError as error:
            error.filename = error.filename or str(self.path)
            raise

    def _bytes_held(self) -> int:
        return self._partial.stat().st_size if self._partial.exists() else 0

    def _held_version(self) -> Version | None:
        try:
            state = json.loads(self._state.read_bytes())
            version = Version(state["validator"], state["size"])
            return version if state["format"] == _FORMAT else None
        except (OSError, ValueError, KeyError, TypeError):
            return None
