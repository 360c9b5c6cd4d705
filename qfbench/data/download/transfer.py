"""The bytes of one URL, through retries and resumes. Two versions of a file are never spliced."""

import hashlib
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from time import sleep

import httpx

from qfbench.data.download.cards import name_in
from qfbench.data.download.network import Network, Setback, TransferError, public
from qfbench.data.files.streams import is_web_page, too_long

#: Seconds to wait after each failure in a row. A try that gets further starts the row again.
BACK_OFF = (1.0, 2.0, 4.0, 8.0)
MOST_WAIT_SECONDS = 300
MOST_TRIES = 200


@dataclass(frozen=True)
class Version:
    """What a host says of a file, by which a later reply is known to be of the same file."""

    validator: str | None = None  # a strong ETag, or else the time of the last change
    size: int | None = None

    @classmethod
    def of(cls, response: httpx.Response) -> "Version":
        headers = response.headers
        tag = headers.get("ETag", "")
        validator = headers.get("Last-Modified") if tag[:2] in ("", "W/") else tag
        if response.status_code == 200:
            size = headers.get("Content-Length", "")
        else:
            size = headers.get("Content-Range", "").rpartition("/")[2]
        usable = validator if validator and validator.isascii() else None
        return cls(usable, int(size) if size.isdecimal() else None)


@dataclass(frozen=True)
class Expected:
    most_bytes: int
    size: int | None = None
    #: A checksum will be verified, so a resume is safe even where the host gives no validator.
    checksum: bool = False


class Transfer:
    """Fetches `url`, from `offset` on if the host still has `version`.

    `starting` is called before the bytes of each reply, when `offset` and `version` are its own.
    """

    def __init__(self, network: Network, url: str, expected: Expected) -> None:
        self._network, self._url, self._expected = network, url, expected
        self.offset = 0
        self.version = Version()
        self.starting: Callable[[], None] = lambda: None

    def pieces(self) -> Generator[tuple[int, bytes], None, None]:
        """Each chunk after its offset. The offset falls back to 0 where there is no resuming."""
        failures, furthest = 0, self.offset
        for tries in range(1, MOST_TRIES + 1):
            try:
                yield from self._try()
                return
            except Setback as setback:
                failures = 1 if self.offset > furthest else failures + 1
                furthest = max(furthest, self.offset)
                # A host that was never reached is seldom reached seconds later.
                patience = len(BACK_OFF) if setback.connected or furthest else 1
                if failures > patience or tries == MOST_TRIES:
                    raise TransferError(self._url, f"{setback}, after {tries} tries") from None
                self._wait(setback, BACK_OFF[failures - 1])

    def once_through(self) -> Generator[bytes, None, None]:
        """Each byte once, for a reader that cannot go back. What comes again is compared."""
        given, n_given = hashlib.sha256(), 0
        again = hashlib.sha256()
        changed = TransferError(self._url, "it changed during the transfer", "Run it again.")
        with closing(self.pieces()) as pieces:
            for offset, chunk in pieces:
                if offset < n_given:
                    again = again if offset else hashlib.sha256()
                    again.update(chunk[: n_given - offset])
                    if offset + len(chunk) >= n_given and again.digest() != given.digest():
                        raise changed
                    chunk = chunk[n_given - offset :]
                given.update(chunk)
                n_given += len(chunk)
                yield chunk
        if self.offset < n_given:
            raise changed

    def _wait(self, setback: Setback, back_off: float) -> None:
        seconds = max(back_off, setback.wait or 0)
        if seconds > MOST_WAIT_SECONDS:
            raise TransferError(self._url, f"{setback}, and it asks for a wait of {seconds:,.0f} s")
        self._network.observer.warn(f"{public(self._url)}: {setback}; again in {seconds:.0f} s")
        sleep(seconds)

    def _try(self) -> Iterator[tuple[int, bytes]]:
        headers = self._resume_headers()
        with self._network.get(self._url, headers) as response:
            if response.status_code == 200:
                self.offset, self.version = 0, Version.of(response)
            elif not (headers and self._continues(response)):
                self.offset = 0
                raise Setback("it sent another part of the file than was asked for")
            for chunk in self._body(response):
                self._network.observer.progress(
                    f"fetching {name_in(self._url)}", self.offset + len(chunk), self._size, "bytes"
                )
                self.offset += len(chunk)
                self._check_size(self.offset, whole=False)
                yield self.offset - len(chunk), chunk
        if self.offset < (self._size or 1):  # without a length, a cut looks like the end
            raise Setback(f"it ended after {self.offset:,} bytes")

    def _body(self, response: httpx.Response) -> Iterator[bytes]:
        chunks = response.iter_raw()
        first = next(chunks, b"")
        if self.offset == 0 and is_web_page(first):
            raise TransferError(self._url, "it sent a web page, not the file")
        if self.version.size is not None:
            self._check_size(self.version.size, whole=True)
        self.starting()
        yield first
        yield from chunks

    @property
    def _size(self) -> int | None:
        return self.version.size or self._expected.size

    def _resume_headers(self) -> dict[str, str]:
        validator = self.version.validator
        if not self.offset or not (validator or self._expected.checksum):
            return {}
        return {"Range": f"bytes={self.offset}-"} | ({"If-Range": validator} if validator else {})

    def _continues(self, response: httpx.Response) -> bool:
        """Whether a 206 holds the rest of the same file. Not every host honours If-Range."""
        found = Version.of(response)
        return (
            response.headers.get("Content-Range", "").startswith(f"bytes {self.offset}-")
            and found.validator in (None, self.version.validator)
            and (found.validator is not None or self._expected.checksum)
            and self.version.size in (None, found.size)
        )

    def _check_size(self, size: int, whole: bool) -> None:
        expected = self._expected.size
        if expected and (size != expected if whole else size > expected):
            found = f"{size:,} bytes, not" if whole else "more bytes than"
            raise TransferError(self._url, f"it has {found} the card's {expected:,}")
        if not whole and size > self._expected.most_bytes:
            raise too_long(public(self._url), self._expected.most_bytes)
