"""A server for one page and its answers, on loopback only, and only for those who have its token."""

import errno
import secrets
import threading
from collections.abc import Container
from contextvars import copy_context
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from importlib.resources import files
from select import select
from socketserver import ThreadingTCPServer
from typing import Any
from urllib.parse import parse_qs

import orjson

from nexplain_cli import limits
from nexplain_cli.errors import InputError, option
from nexplain_cli.explore.what_if import FieldError, WhatIf
from nexplain_cli.render.files import to_json

LOOPBACK = "127.0.0.1"
JSON = "application/json"
ONLY_AT = "Open the whole address that nexplain explore printed. Its token is new each time that it is started."
KINDS = {"html": "text/html", "css": "text/css", "js": "text/javascript"}
HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class OutdatedError(Exception):
    """Nobody waits for this answer any longer."""


class Server(ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True

    def __init__(self, what_if: WhatIf, port: int) -> None:
        self.what_if, self.token = what_if, secrets.token_hex(24)
        self.jobs = {"/explain": what_if.answer, "/counterfactual": what_if.counterfactuals}
        self.turns = {route: threading.Lock() for route in self.jobs}
        self.latest: dict[str, object] = {}
        self._context = copy_context()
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
            raise InputError(
                f"port {port} {cause}. Choose another, or leave out {option('port')} to get a free one."
            ) from None
        port = self.server_address[1]
        self.url = f"http://{LOOPBACK}:{port}/?token={self.token}"
        self.hosts = {name + end for name in (LOOPBACK, "localhost") for end in [f":{port}", *[""] * (port == 80)]}

    def finish_request(self, request: Any, client_address: Any) -> None:
        """Each thread names options as the server's caller does."""
        self._context.copy().run(super().finish_request, request, client_address)

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A browser that goes away mid-reply is no news."""


class Handler(BaseHTTPRequestHandler):
    server: Server
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True  # or each small reply waits 40 ms
    timeout = 60

    def do_GET(self) -> None:
        if route := self._admitted(self.server.replies):
            self._send(HTTPStatus.OK, *self.server.replies[route])

    def do_POST(self) -> None:
        if not (route := self._admitted(["/row", *self.server.jobs])):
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
            request = orjson.loads(body)
            answer = to_json(self.server.what_if.row(request) if route == "/row" else self._in_turn(route, request))
        except OutdatedError:
            return self._refuse(HTTPStatus.CONFLICT, "a newer request, perhaps from another tab, stopped this one.")
        except FieldError as error:
            return self._refuse(HTTPStatus.BAD_REQUEST, str(error), column=error.column)
        except (InputError, orjson.JSONDecodeError) as error:
            return self._refuse(HTTPStatus.BAD_REQUEST, str(error))
        except Exception as error:
            return self._refuse(HTTPStatus.INTERNAL_SERVER_ERROR, f"internal fault: {type(error).__name__}: {error}")
        return self._send(HTTPStatus.OK, answer, JSON)

    def _in_turn(self, route: str, request: Any) -> dict[str, Any]:
        """Runs the route's job, which stops at its next pulse once a newer one has come or the browser has left."""
        self.server.latest[route] = ticket = object()

        def pulse() -> None:
            # A browser sends nothing while it waits, so a connection that can be read has been closed.
            if self.server.latest[route] is not ticket or select([self.connection], [], [], 0)[0]:
                raise OutdatedError

        with self.server.turns[route]:
            pulse()
            return self.server.jobs[route](request, pulse)

    def _admitted(self, routes: Container[str]) -> str | None:
        """Returns the route, or refuses. Other sites reach loopback through the browser, and other users directly."""
        route, _, query = self.path.partition("?")
        # No cookie holds the token, since a browser would send it to every port of this machine.
        token = parse_qs(query).get("token", [""])[0]
        hosts, origins = self.headers.get_all("Host", []), self.headers.get_all("Origin", [])
        own_origins = {f"http://{host}" for host in self.server.hosts}
        if len(hosts) != 1 or hosts[0].lower() not in self.server.hosts or not own_origins.issuperset(origins):
            self._refuse(HTTPStatus.FORBIDDEN, ONLY_AT)
        elif route not in routes:
            self._refuse(HTTPStatus.NOT_FOUND, "there is nothing here.")
        elif not (
            route.endswith((".css", ".js")) or secrets.compare_digest(token.encode(), self.server.token.encode())
        ):
            self._refuse(HTTPStatus.FORBIDDEN, ONLY_AT)
        else:
            return route
        return None

    def _refuse(self, status: HTTPStatus, message: str, **details: int) -> None:
        if self.command == "GET":  # a person reads this one
            return self._send(status, message.encode(), "text/plain")
        return self._send(status, to_json({"error": message, **details}), JSON)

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
