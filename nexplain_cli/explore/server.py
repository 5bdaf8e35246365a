"""A server for one page and its answers, on loopback only."""

import errno
import threading
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from importlib.resources import files
from socketserver import ThreadingTCPServer
from typing import Any

import orjson

from nexplain_cli import limits
from nexplain_cli.errors import InputError
from nexplain_cli.explore.what_if import OtherRunError, ValueTooLargeError, WhatIf
from nexplain_cli.render.files.encoding import to_json

LOOPBACK = "127.0.0.1"
JSON = "application/json"
KINDS = {"html": "text/html", "css": "text/css", "js": "text/javascript"}
HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class Server(ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True

    def __init__(self, what_if: WhatIf, port: int) -> None:
        self.what_if, self.one_at_a_time = what_if, threading.Lock()
        self.replies = {
            f"/{file.name}": (file.read_bytes(), KINDS[ending])
            for file in files(__package__).joinpath("page").iterdir()
            if (ending := file.name.rpartition(".")[2]) in KINDS
        }
        self.replies["/"] = self.replies.pop("/page.html")
        self.replies["/model"] = to_json(what_if.describe()), JSON
        try:
            super().__init__((LOOPBACK, port), Handler)
        except OSError as error:
            cause = "is already in use" if error.errno == errno.EADDRINUSE else f"cannot be opened ({error.strerror})"
            raise InputError(f"port {port} {cause}. Choose another, or leave out --port to get a free one.") from None
        port = self.server_address[1]
        self.url = f"http://{LOOPBACK}:{port}/"
        self.hosts = {name + end for name in (LOOPBACK, "localhost") for end in [f":{port}", *[""] * (port == 80)]}

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A browser that goes away mid-reply is no news."""


class Handler(BaseHTTPRequestHandler):
    server: Server
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True  # or each small reply waits 40 ms
    timeout = 60

    def do_GET(self) -> None:
        if self._admitted(self.path in self.server.replies):
            self._send(HTTPStatus.OK, *self.server.replies[self.path])

    def do_POST(self) -> None:
        routes = {"/explain": self.server.what_if.answer, "/counterfactual": self.server.what_if.counterfactuals}
        if not self._admitted(self.path in routes):
            return None
        length = self.headers.get("Content-Length", "")
        if not (length.isascii() and length.isdigit()) or "Transfer-Encoding" in self.headers:
            return self._refuse(HTTPStatus.LENGTH_REQUIRED, "a request must give its length.")
        if len(length) > 12 or int(length) > limits.REQUEST_BYTES:
            return self._refuse(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"the limit is {limits.REQUEST_BYTES:,} bytes.")
        body = self.rfile.read(int(length))
        if self.headers.get_content_type() != JSON:
            return self._refuse(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, "a request must be JSON.")
        try:
            with self.server.one_at_a_time:
                answer = to_json(routes[self.path](orjson.loads(body)))
        except OtherRunError as error:
            return self._refuse(HTTPStatus.CONFLICT, str(error))
        except ValueTooLargeError as error:
            return self._refuse(HTTPStatus.BAD_REQUEST, str(error), column=error.column)
        except (InputError, orjson.JSONDecodeError) as error:
            return self._refuse(HTTPStatus.BAD_REQUEST, str(error))
        except Exception as error:
            return self._refuse(HTTPStatus.INTERNAL_SERVER_ERROR, f"internal fault: {type(error).__name__}: {error}")
        return self._send(HTTPStatus.OK, answer, JSON)

    def _admitted(self, is_known: bool) -> bool:
        """Another site can reach loopback through the browser, under its own Host or Origin."""
        hosts, origins = self.headers.get_all("Host", []), self.headers.get_all("Origin", [])
        own_origins = {f"http://{host}" for host in self.server.hosts}
        if len(hosts) != 1 or hosts[0].lower() not in self.server.hosts or not own_origins.issuperset(origins):
            self._refuse(HTTPStatus.FORBIDDEN, f"this page answers only at {self.server.url}")
            return False
        if not is_known:
            self._refuse(HTTPStatus.NOT_FOUND, "there is nothing here.")
        return is_known

    def _refuse(self, status: HTTPStatus, message: str, **details: int) -> None:
        self._send(status, to_json({"error": message, **details}), JSON)

    def _send(self, status: HTTPStatus, body: bytes, kind: str) -> None:
        self.send_response(status)
        # A body that was not read must not be taken for the next request.
        unread = status != HTTPStatus.OK or (
            self.command == "GET" and any(name in self.headers for name in ("Content-Length", "Transfer-Encoding"))
        )
        headers = {"Content-Type": f"{kind}; charset=utf-8", "Content-Length": str(len(body)), **HEADERS}
        for name, value in (headers | ({"Connection": "close"} if unread else {})).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """A slider makes dozens of requests a second."""
