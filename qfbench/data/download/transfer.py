"""The bytes of one URL, through retries and resumes. Two versions of a file are never spliced."""

import hashlib
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from time import sleep

import httpx
from pydantic import BaseModel

from qfbench.core.progress import Activity
from qfbench.data.download.cards import File, name_in
from qfbench.data.download.network import Network, TransferError, TransientError, without_secrets
from qfbench.data.files.streams import is_web_page, too_long

#: Seconds to wait after each failure in a row. A try that gets further resets the count.
BACK_OFF = (1.0, 2.0, 4.0, 8.0)
MOST_WAIT_SECONDS = 300
MOST_TRIES = 200


class FileVersion(BaseModel):
    """What a host says of a file. It shows whether a later reply is of the same file."""

    validator: str | None = None  # a strong ETag, or else the time of the last change
    size: int | None = None

    @classmethod
    def of(cls, response: httpx.Response) -> "FileVersion":
        headers = response.headers
        tag = headers.get("ETag", "")
        validator = headers.get("Last-Modified") if tag[:2] in ("", "W/") else tag
        if response.status_code == 200:
            size = headers.get("Content-Length", "")
        else:
            size = headers.get("Content-Range", "").rpartition("/")[2]
        usable = validator if validator and validator.isascii() else None
        return cls(validator=usable, size=int(size) if size.isdecimal() else None)


class Transfer:
    """Fetches `url`, from `offset` on if the host still has `version`.

    `expected` is the card's entry, if the caller will verify the whole file against it. With a
    checksum in it, a resume is safe even where the host gives no validator.
    """

    def __init__(
        self,
        network: Network,
        url: str,
        most_bytes: int,
        expected: File | None = None,
        title: str | None = None,
    ) -> None:
        self._title = title or f"fetching {name_in(url)}"
        self._network, self._url, self._most_bytes = network, url, most_bytes
        self._card_size = expected.bytes if expected else None
        self._has_checksum = expected is not None and expected.has_checksum
        self.offset = 0
        self.version = FileVersion()
        #: Called before the bytes of each reply, once `offset` and `version` are that reply's.
        self.before_body: Callable[[], None] = lambda: None

    def chunks(self) -> Generator[bytes, None, None]:
        """Each chunk ends at `offset`, which falls back to 0 where there is no resuming."""
        failures, furthest = 0, self.offset
        for tries in range(1, MOST_TRIES + 1):
            try:
                with self._network.progress.start(self._title, "bytes") as activity:
                    yield from self._try(activity)
                return
            except TransientError as failure:
                failures = 1 if self.offset > furthest else failures + 1
                furthest = max(furthest, self.offset)
                # A host that was never reached is seldom reached seconds later.
                most_failures = len(BACK_OFF) if failure.connected or furthest else 1
                if failures > most_failures or tries == MOST_TRIES:
                    raise TransferError(self._url, f"{failure}, after {tries} tries") from None
                self._wait(failure, BACK_OFF[failures - 1])

    def stream(self) -> Generator[bytes, None, None]:
        """Each byte once, for a reader that cannot go back. Bytes sent again must be the same."""
        given, n_given = hashlib.sha256(), 0
        again = hashlib.sha256()
        changed = TransferError(self._url, "it changed during the transfer", "Run it again.")
        with closing(self.chunks()) as chunks:
            for chunk in chunks:
                offset = self.offset - len(chunk)
                if offset < n_given:
                    again = again if offset else hashlib.sha256()
                    again.update(chunk[: n_given - offset])
                    if self.offset >= n_given and again.digest() != given.digest():
                        raise changed
                    chunk = chunk[n_given - offset :]
                given.update(chunk)
                n_given += len(chunk)
                yield chunk
        if self.offset < n_given:
            raise changed

    def _wait(self, failure: TransientError, back_off: float) -> None:
        seconds = max(back_off, failure.wait or 0)
        if seconds > MOST_WAIT_SECONDS:
            raise TransferError(self._url, f"{failure}, and it asks for a wait of {seconds:,.0f} s")
        self._network.progress.warn(
            f"{without_secrets(self._url)}: {failure}; again in {seconds:.0f} s"
        )
        sleep(seconds)

    def _try(self, activity: Activity) -> Iterator[bytes]:
        headers = self._resume_headers()
        with self._network.get(self._url, headers) as response:
            if response.status_code == 200:
                self.offset, self.version = 0, FileVersion.of(response)
            elif not (headers and self._continues(response)):
                self.offset = 0
                raise TransientError("it sent another part of the file than was asked for")
            for chunk in self._body(response):
                self.offset += len(chunk)
                activity.advance(self.offset, self._size)
                self._refuse_excess()
                yield chunk
        if self.offset < (self._size or 1):  # without a length, a cut looks like the end
            raise TransientError(f"it ended after {self.offset:,} bytes")

    def _body(self, response: httpx.Response) -> Iterator[bytes]:
        chunks = response.iter_raw()
        first = next(chunks, b"")
        if self.offset == 0 and is_web_page(first):
            raise TransferError(self._url, "it sent a web page, not the file")
        size = self.version.size
        if self._card_size and size not in (None, self._card_size):
            raise TransferError(
                self._url, f"it has {size:,} bytes, not the card's {self._card_size:,}"
            )
        self.before_body()
        yield first
        yield from chunks

    @property
    def _size(self) -> int | None:
        return self.version.size or self._card_size

    def _resume_headers(self) -> dict[str, str]:
        validator = self.version.validator
        if not self.offset or not (validator or self._has_checksum):
            return {}
        return {"Range": f"bytes={self.offset}-"} | ({"If-Range": validator} if validator else {})

    def _continues(self, response: httpx.Response) -> bool:
        """Whether a 206 holds the rest of the same file. Not every host honours If-Range."""
        found = FileVersion.of(response)
        return (
            response.headers.get("Content-Range", "").startswith(f"bytes {self.offset}-")
            and found.validator in (None, self.version.validator)
            and (found.validator is not None or self._has_checksum)
            and self.version.size in (None, found.size)
        )

    def _refuse_excess(self) -> None:
        if self._card_size and self.offset > self._card_size:
            raise TransferError(self._url, f"it has more bytes than the card's {self._card_size:,}")
        if self.offset > self._most_bytes:
            raise too_long(without_secrets(self._url), self._most_bytes)
