"""One HTTP request: redirects, the token, and which failures are worth another try."""

import os
import re
import ssl
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from email.utils import parsedate_to_datetime
from functools import cached_property
from pathlib import Path
from urllib.parse import urlsplit, urlunsplit

import httpx

from qfbench import __version__
from qfbench.core.errors import InputError, QfbenchError
from qfbench.core.progress import Progress
from qfbench.data.download.cards import is_url

TOKEN_VARIABLE = "HF_TOKEN"
_BY_HAND = "Try again later, or get the file another way and pass it with --from."

_TOKEN_HOST = "https://huggingface.co"
_MOST_REDIRECTS = 10
_MOST_ERROR_BYTES = 1 << 14
_TRANSIENT_STATUSES = {408, 425, 429}


class TransferError(QfbenchError):
    """A file could not be fetched. Another source may still work."""

    def __init__(self, url: str, cause: str, cure: str = _BY_HAND, body: bytes = b"") -> None:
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
                f"with its root certificate. {_BY_HAND}",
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
        raise TransferError(url, cause, body=next(response.iter_bytes(_MOST_ERROR_BYTES), b""))


def _retry_after(value: str) -> float | None:
    if re.fullmatch(r"[0-9]{1,20}", value):
        return float(value)
    try:
        return max(0.0, parsedate_to_datetime(value).timestamp() - time.time())
    except (ValueError, OverflowError):
        return None
