"""HTTP on a free loopback port."""

import contextlib
import json
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

# The client derives another host name from any URL without the word "experimental".
RUNTIME_ROOT = "/experimental/api/v1"


@dataclass
class Request:
    method: str
    path: str
    to_runtime: bool
    query: dict
    headers: object
    body: bytes


class Server(ThreadingHTTPServer):
    """Serves `answer(request)`, which gives (status, body), or None to hang up."""

    request_queue_size = 64

    def __init__(self, answer):
        super().__init__(("127.0.0.1", 0), Handler)
        self.answer = answer


class Handler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def handle(self):
        with contextlib.suppress(ConnectionError):  # Tests kill their clients.
            super().handle()

    def serve(self):
        length = int(self.headers.get("Content-Length", 0))
        body = self.rfile.read(length)
        if len(body) < length:
            return
        url = urlsplit(self.path)
        path = url.path.removeprefix(RUNTIME_ROOT)
        reply = self.server.answer(
            Request(self.command, path, path != url.path, parse_qs(url.query), self.headers, body)
        )
        if reply is None:
            return
        status, text = reply
        content = text.encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = serve

    def log_message(self, *_):
        """Stay quiet: the stand-in keeps its own list of requests."""


def encode(status, body):
    if not body:
        return 204, ""
    return status, body if isinstance(body, str) else json.dumps(body)
