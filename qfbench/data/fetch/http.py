"""The bytes of a URL, through redirects, retries and resumes.

`Network` makes one request, and says which failures are worth another try. `Transfer` makes as many
as one file needs, and never splices two versions of it.
"""

import hashlib
import os
import re
import ssl
import time
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from email.utils import parsedate_to_datetime
from functools import cached_property
from pathlib import Path
from time import sleep
from typing import NamedTuple
from urllib.parse import urlsplit, urlunsplit

import httpx
from pydantic import BaseModel

from qfbench import __version__
from qfbench.core.errors import InputError, QfbenchError
from qfbench.core.monitor import Activity, Progress
from qfbench.data.fetch.cards import File, is_url, name_in
from qfbench.data.read.unpack import is_web_page, too_long

TOKEN_VARIABLE = "HF_TOKEN"
BY_HAND = "Try again later, or get the file another way and pass it with --from."

_TOKEN_HOST = "https://huggingface.co"
_MOST_REDIRECTS = 10
_MOST_ERROR_BYTES, _MOST_REASON_CHARACTERS = 1 << 14, 300
_OPENML_IS_BUSY = b"<oml:code>107</oml:code>"
_TRANSIENT_STATUSES = {408, 425, 429}
#: Seconds to wait after each failure in a row. A try that gets further resets the count.
_BACK_OFF = (1.0, 2.0, 4.0, 8.0)
_MOST_WAIT_SECONDS = 300
_MOST_TRIES = 200


class TransferError(QfbenchError):
    """A file could not be fetched. Another source may still work."""

    def __init__(self, url: str, cause: str, cure: str = BY_HAND, body: bytes = b"") -> None:
        super().__init__(f"{without_secrets(url)}: {cause}. {cure}")
        self.cause, self.body = cause, body  # an interface may give its reason in the body


class AccessRefused(TransferError):
    """The host does not let this user have the file."""


class TransientError(Exception):
    """A failure that is worth another try. `wait` is the seconds that the host asked for."""

    def __init__(self, cause: str, wait: float | None = None, connected: bool = True) -> None:
        super().__init__(cause)
        self.cause, self.wait, self.connected = cause, wait, connected


def without_secrets(location: str) -> str:
    """A location without the parts of a URL that may hold a secret."""
    if not is_url(location):
        return location
    parts = urlsplit(location)
    return urlunsplit((parts.scheme, parts.netloc.rpartition("@")[2], parts.path, "", ""))


def token() -> str:
    """From the environment, or else from the file that `hf auth login` writes."""
    if given := os.environ.get(TOKEN_VARIABLE, "").strip():
        return given
    home = os.environ.get("HF_HOME") or Path(
        os.environ.get("XDG_CACHE_HOME") or "~/.cache", "huggingface"
    )
    try:
        path = Path(os.environ.get("HF_TOKEN_PATH") or Path(home, "token")).expanduser()
        return path.read_text("utf-8", "replace").strip()
    except (OSError, RuntimeError):  # the latter without a home folder
        return ""


class Network:
    """One command's connections. Proxies and trusted certificates come from the environment."""

    def __init__(self, timeout: float, progress: Progress) -> None:
        self.timeout, self.progress = timeout, progress

    @cached_property
    def _client(self) -> httpx.Client:
        # Offsets and checksums are those of the file itself, so it must not be encoded on the way.
        headers = {"User-Agent": f"qfbench/{__version__}", "Accept-Encoding": "identity"}
        try:
            return httpx.Client(headers=headers, timeout=self.timeout)
        except (ImportError, ValueError, OSError, httpx.InvalidURL) as error:
            raise InputError(
                "the network settings in the environment cannot be used. HTTPS_PROXY, HTTP_PROXY "
                "and ALL_PROXY take an http:// address (SOCKS needs the package socksio), and "
                "SSL_CERT_FILE a file of certificates."
            ) from error

    def close(self) -> None:
        if "_client" in self.__dict__:
            self._client.close()

    @contextmanager
    def get(self, url: str, headers: dict[str, str]) -> Iterator[httpx.Response]:
        """The reply at the end of the redirects, with its body unread: a success, or a 416.

        Raises `TransientError` or `TransferError`, also for what goes wrong while the body is read.
        """
        try:
            with closing(self._follow(url, headers)) as response:
                _check_status(url, response)
                yield response
        except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
            raise self._failure(url, error) from None  # httpx's error may quote the token

    def _follow(self, url: str, headers: dict[str, str]) -> httpx.Response:
        address = httpx.URL(url)
        credentials = _authorization(address)
        for _ in range(_MOST_REDIRECTS + 1):
            request = self._client.build_request("GET", address, headers=headers | credentials)
            response = self._client.send(request, stream=True)
            if not response.has_redirect_location:
                return response
            response.close()
            following = address.join(response.headers["Location"])
            if following.scheme not in ("https", address.scheme):
                raise TransferError(
                    url, f"it redirects from {address.scheme} to {following.scheme}"
                )
            address, credentials = following, {}
        raise TransferError(url, f"it redirects in a loop (more than {_MOST_REDIRECTS} times)")

    def _failure(self, url: str, error: Exception) -> Exception:
        if refusal := _certificate_error(error):
            return TransferError(
                url,
                f"its certificate cannot be verified ({refusal.verify_message})",
                "If a proxy of your company signs certificates, set SSL_CERT_FILE to a PEM file "
                f"with its root certificate. {BY_HAND}",
            )
        if isinstance(error, (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError)):
            party = "the proxy refused" if isinstance(error, httpx.ProxyError) else "no connection"
            return TransientError(f"{party} ({error})", connected=False)
        if isinstance(error, httpx.TimeoutException):
            return TransientError(f"nothing arrived for {self.timeout:g} s")
        if isinstance(error, (httpx.NetworkError, httpx.RemoteProtocolError)):
            return TransientError(
                f"the connection was cut{f' ({error})' if 'SSL' in str(error) else ''}"
            )
        return TransferError(url, "it is not a valid address", "Correct it.")


def _authorization(address: httpx.URL) -> dict[str, str]:
    hosts = [httpx.URL(host) for host in (_TOKEN_HOST, os.environ.get("HF_ENDPOINT")) if host]
    if _origin(address) not in map(_origin, hosts) or not (secret := token()):
        return {}
    if not re.fullmatch(r"[!-~]+", secret):
        raise InputError(
            f"{TOKEN_VARIABLE}, or the token of `hf auth login`, holds characters that no token "
            "has. Set it again."
        )
    return {"Authorization": f"Bearer {secret}"}


def _origin(address: httpx.URL) -> tuple[str, str, int | None]:
    return address.scheme, address.host, address.port


def _certificate_error(error: BaseException | None) -> ssl.SSLCertVerificationError | None:
    while error is not None and not isinstance(error, ssl.SSLCertVerificationError):
        error = error.__cause__ or error.__context__
    return error


def _check_status(url: str, response: httpx.Response) -> None:
    status = response.status_code
    cause = f"HTTP {status} {httpx.codes.get_reason_phrase(status)}".strip()
    if status in _TRANSIENT_STATUSES or status >= 500:
        raise TransientError(cause, _retry_after(response.headers.get("Retry-After", "")))
    if status in (401, 403):
        raise AccessRefused(url, cause)
    if status not in (200, 206, 416):
        body = next(response.iter_bytes(_MOST_ERROR_BYTES), b"")
        if _OPENML_IS_BUSY in body:
            raise TransientError("OpenML is busy (its error 107)")
        words = re.sub(r"<[^<>]*>", " ", body.decode(errors="replace")).split()
        if status == 412 and words:  # OpenML's status for any failure, with the reason as its body
            cause += f", with the reason {' '.join(words)[:_MOST_REASON_CHARACTERS]!r}"
        raise TransferError(url, cause, body=body)


def _retry_after(value: str) -> float | None:
    if re.fullmatch(r"[0-9]{1,20}", value):
        return float(value)
    try:
        return max(0.0, parsedate_to_datetime(value).timestamp() - time.time())
    except (ValueError, OverflowError):
        return None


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


class Piece(NamedTuple):
    """Some bytes of a file, and where in it they begin."""

    offset: int
    data: bytes
    begins_reply: bool


class Transfer:
    """Fetches `url`. `version` is what the host last said of the file.

    `expected` is the card's entry, if the caller will verify the whole file against it. With a
    checksum in it, a resume is safe even where the host gives no validator.
    """

    def __init__(
        self, network: Network, url: str, most_bytes: int, expected: File | None = None
    ) -> None:
        self._network, self._url, self._most_bytes = network, url, most_bytes
        self._card_size = expected.bytes if expected else None
        self._has_checksum = expected is not None and expected.has_checksum
        self._offset, self.version = 0, FileVersion()

    def resume(self, offset: int, version: FileVersion) -> None:
        """Begin at `offset`, if the host still has that version."""
        self._offset, self.version = offset, version

    def pieces(self, title: str = "") -> Generator[Piece, None, None]:
        """Each piece follows the last, unless the host cannot resume: then they begin at 0 anew."""
        failures, furthest = 0, self._offset
        title = title or f"fetching {name_in(self._url)}"
        for tries in range(1, _MOST_TRIES + 1):
            try:
                with self._network.progress.start(title, "bytes") as activity:
                    yield from self._request(activity)
                return
            except TransientError as failure:
                failures = 1 if self._offset > furthest else failures + 1
                furthest = max(furthest, self._offset)
                # A host that was never reached is seldom reached seconds later.
                most_failures = len(_BACK_OFF) if failure.connected or furthest else 1
                if failures > most_failures or tries == _MOST_TRIES:
                    raise TransferError(self._url, f"{failure}, after {tries} tries") from None
                self._wait(failure, _BACK_OFF[failures - 1])

    def stream(self, title: str = "") -> Generator[bytes, None, None]:
        """Each byte once, for a reader that cannot go back.

        If the pieces begin anew, those that were given already are skipped, and must be the same.
        """
        given, n_given = hashlib.sha256(), 0
        changed = TransferError(self._url, "it changed during the transfer", "Run it again.")
        with closing(self.pieces(title)) as pieces:
            for offset, data, _ in pieces:
                if offset == 0:
                    skipped = hashlib.sha256()
                old, new = data[: n_given - offset], data[n_given - offset :]
                skipped.update(old)
                has_caught_up = old and offset + len(old) == n_given
                if has_caught_up and skipped.digest() != given.digest():
                    raise changed
                given.update(new)
                n_given += len(new)
                yield new
        if self._offset < n_given:
            raise changed

    def _wait(self, failure: TransientError, back_off: float) -> None:
        seconds, shown = max(back_off, failure.wait or 0), without_secrets(self._url)
        if seconds > _MOST_WAIT_SECONDS:
            raise TransferError(self._url, f"{failure}, and it asks for a wait of {seconds:,.0f} s")
        self._network.progress.warn(f"{shown}: {failure}; again in {seconds:.0f} s")
        sleep(seconds)

    def _request(self, activity: Activity) -> Iterator[Piece]:
        """One try, for the rest of the file if that is safe, and else for all of it."""
        headers, validator = {}, self.version.validator
        if self._offset and (validator or self._has_checksum):
            headers["Range"] = f"bytes={self._offset}-"
            if validator:
                headers["If-Range"] = validator
        with self._network.get(self._url, headers) as response:
            if response.status_code == 200:
                self._offset, self.version = 0, FileVersion.of(response)
            elif not (headers and self._continues(response)):
                self._offset = 0
                raise TransientError("it sent another part of the file than was asked for")
            size = self.version.size or self._card_size
            for number, data in enumerate(response.iter_raw()):
                piece = Piece(self._offset, data, begins_reply=number == 0)
                self._offset += len(data)
                self._check(piece)
                activity.advance(self._offset, size)
                yield piece
        if self._offset < (size or 1):  # without a length, a cut looks like the end
            raise TransientError(f"it ended after {self._offset:,} bytes")

    def _continues(self, response: httpx.Response) -> bool:
        """Whether a 206 holds the rest of the same file. Not every host honours If-Range."""
        found = FileVersion.of(response)
        return (
            response.headers.get("Content-Range", "").startswith(f"bytes {self._offset}-")
            and found.validator in (None, self.version.validator)
            and (found.validator is not None or self._has_checksum)
            and self.version.size in (None, found.size)
        )

    def _check(self, piece: Piece) -> None:
        size, expected = self.version.size, self._card_size
        if piece.offset == 0 and is_web_page(piece.data):
            raise TransferError(self._url, "it sent a web page, not the file")
        if expected and size not in (None, expected):
            raise TransferError(self._url, f"it has {size:,} bytes, not the card's {expected:,}")
        if expected and self._offset > expected:
            raise TransferError(self._url, f"it has more bytes than the card's {expected:,}")
        if self._offset > self._most_bytes:
            raise too_long(without_secrets(self._url), self._most_bytes)
