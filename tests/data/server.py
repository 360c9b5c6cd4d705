"""A web server on the loopback interface that can fail in each of the ways that real ones do."""

import hashlib
import os
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest import mock
from urllib.parse import urlsplit


@dataclass
class Reply:
    """How one request is answered. The defaults are a well-behaved host's."""

    status: int | None = None
    headers: dict = field(default_factory=dict)
    content: bytes | None = None  # in place of the file's
    cut_after: int | None = None  # bytes of the body, and then the connection closes
    stall_after: int | None = None  # bytes of the body, and then silence
    ranges: bool = True
    if_range: bool = True
    etag: bool = True
    length: bool = True


@dataclass
class Seen:
    name: str
    headers: dict
    target: str


class Server:
    def __init__(self, tls=None):
        self.requests = []
        self.stalled = threading.Event()
        self.resume = threading.Event()  # ends every stall
        self._files = {}
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._http.owner = self
        if tls:
            self._http.socket = tls.wrap_socket(self._http.socket, server_side=True)
        self.origin = f"{'https' if tls else 'http'}://127.0.0.1:{self._http.server_port}"
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()

    def serve(self, name, content, *first, then=None):
        """Answer with each of `first` in turn, and from there on with `then`. Returns the URL."""
        self._files[name] = (content, list(first), then or Reply())
        return f"{self.origin}/{name}"

    def content(self, name):
        return self._files[name][0]

    def fail(self, name, *first, then=None):
        """Change how a file that is served already is answered."""
        self.serve(name, self.content(name), *first, then=then)

    def close(self):
        self.resume.set()
        self._http.shutdown()
        self._http.server_close()

    def next_reply(self, name):
        content, first, then = self._files.get(name, (b"", [], Reply(status=404)))
        return content, first.pop(0) if first else then


@contextmanager
def loopback(tls=None):
    """A running server. Meanwhile no proxy or token from the environment is in force."""
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.lower().endswith("_proxy") and not name.startswith("HF_")
    }
    server = Server(tls)
    try:
        with mock.patch.dict(os.environ, kept, clear=True):
            os.environ["HF_TOKEN_PATH"] = os.devnull
            yield server
    finally:
        server.close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, name = self.server.owner, urlsplit(self.path).path[1:]
        server.requests.append(Seen(name, dict(self.headers), self.path))
        content, reply = server.next_reply(name)
        content = content if reply.content is None else reply.content
        status, headers, body = self._answer(content, reply)
        with suppress(OSError):  # the client may hang up
            self.send_response(status)
            length = {"Content-Length": len(body)} if reply.length else {}
            for header, value in (length | headers | reply.headers).items():
                self.send_header(header, str(value))
            self.end_headers()
            self._send(body[: reply.cut_after], reply.stall_after)

    def _answer(self, content, reply):
        if reply.status:
            return reply.status, {}, reply.content or b""
        etag = f'"{hashlib.sha256(content).hexdigest()[:16]}"'
        headers = {"ETag": etag} if reply.etag else {}
        unchanged = not reply.if_range or self.headers.get("If-Range", etag) == etag
        if not (reply.ranges and "Range" in self.headers and unchanged):
            return 200, headers, content
        first, _, last = self.headers["Range"].removeprefix("bytes=").partition("-")
        body = content[int(first) : int(last) + 1 if last else None]
        if not body:
            return 416, {"Content-Range": f"bytes */{len(content)}"}, b""
        span = f"bytes {first}-{int(first) + len(body) - 1}/{len(content)}"
        return 206, headers | {"Content-Range": span}, body

    def _send(self, body, stall_after):
        self.wfile.write(body[:stall_after])
        if stall_after is not None:
            self.server.owner.stalled.set()
            self.server.owner.resume.wait(120)
            self.wfile.write(body[stall_after:])

    def log_message(self, *arguments):
        pass
