"""An HTTP port under the main port's rules: its token, its TLS, and loopback unless guarded."""

import base64
import contextlib
import hmac
import ipaddress
import logging
import socket
import socketserver
import sys
import threading
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any, NamedTuple

from bridge_server.transport.security import (
    GIVE_A_TOKEN,
    WILDCARDS,
    Security,
    cannot_listen,
    is_loopback,
    resolve_address,
)

logger = logging.getLogger(__name__)

_SILENCE_S = 60.0
_LINGER_S = 2.0
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Response(NamedTuple):
    body: bytes
    content_type: str


class Refusal(Exception):
    def __init__(self, status: HTTPStatus, reason: str) -> None:
        super().__init__(reason)
        self.status = status


class Port(socketserver.ThreadingTCPServer):
    """Gives each request of its `method` to `answer`, on a thread for each connection.

    It is no HTTPServer, because that asks DNS for its own name.
    """

    flag: str
    method: str
    cure = GIVE_A_TOKEN  # For an address beyond loopback that may not be public.
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 512

    def __init__(
        self, address: str, security: Security, *, may_be_public: bool, most_connections: int
    ) -> None:
        host, _, found = resolve_address(self.flag, address, may_be_public, self.cure)
        self.security, self.closed = security, False
        # Any site can point a name of its own at 127.0.0.1, and so pass for this port's origin.
        self.only_name = host.lower() if is_loopback(host) and not security.guarded else None
        self._room = threading.Semaphore(most_connections)
        self.address_family, *_, where = min(found, key=lambda entry: entry[0] != socket.AF_INET)
        try:
            super().__init__(where, Request)
        except OSError as error:
            raise cannot_listen(self.flag, address, error) from None
        scheme = "https" if security.tls else "http"
        self.url = f"{scheme}://{WILDCARDS.get(host, host)}:{self.server_address[1]}"
        threading.Thread(
            target=self.serve_forever, args=(0.2,), name=self.flag, daemon=True
        ).start()

    def answer(self, request: "Request") -> Response:
        raise NotImplementedError

    def close(self) -> None:
        self.closed = True
        self.shutdown()
        self.server_close()

    def verify_request(self, request: Any, client_address: Any) -> bool:
        return self._room.acquire(blocking=False)

    def finish_request(self, request: Any, client_address: Any) -> None:
        with contextlib.ExitStack() as stack:
            stack.callback(self._room.release)
            request.settimeout(_SILENCE_S)
            if tls := self.security.tls:  # On this thread, where a slow handshake holds nobody up.
                request = stack.enter_context(tls.wrap_socket(request, server_side=True))
            super().finish_request(request, client_address)

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exc_info()[1], OSError):  # That is a client that left.
            logger.exception("A request to %s failed.", self.url)


class Request(BaseHTTPRequestHandler):
    server: Port
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def body(self, limit: int) -> bytes:
        size = self.headers.get("Content-Length", "")
        if not (size.isascii() and size.isdigit() and len(size) < 20):
            raise Refusal(HTTPStatus.LENGTH_REQUIRED, "Expected a Content-Length.")
        if int(size) > limit:
            raise Refusal(
                HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
                f"The request has {int(size):,} bytes, and the limit is {limit:,}. "
                "Raise the server's --max-message-bytes.",
            )
        self._has_unread_body = False
        return self.rfile.read(int(size))

    def _respond(self) -> None:
        if self.server.closed:  # A connection that is kept alive outlasts the port.
            self.close_connection = True
            return
        self._has_unread_body = any(
            name in self.headers for name in ("Content-Length", "Transfer-Encoding")
        )
        try:
            self._admit()
            response = self.server.answer(self)
        except Refusal as refusal:
            text = f"{refusal}\n".encode(errors="replace")
            return self._send(refusal.status, Response(text, "text/plain; charset=utf-8"))
        self._send(HTTPStatus.OK, response)

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = do_OPTIONS = _respond

    def _admit(self) -> None:
        port, token = self.server, self.server.security.token
        if port.only_name and not _is_this_machine(self.headers.get("Host", ""), port.only_name):
            raise Refusal(
                HTTPStatus.FORBIDDEN,
                "With no token, this port answers only to localhost or an IP address. "
                "To reach it by another name, give the server a token.",
            )
        if token and not _carries(self.headers.get("Authorization", ""), token):
            raise Refusal(
                HTTPStatus.UNAUTHORIZED,
                "The token is missing or wrong. Give it as the password, under any user name.",
            )
        if self.command.replace("HEAD", "GET") != port.method:
            raise Refusal(HTTPStatus.METHOD_NOT_ALLOWED, f"This port takes only {port.method}.")

    def _send(self, status: HTTPStatus, response: Response) -> None:
        self.send_response(status)
        self.send_header("Content-Type", response.content_type)
        self.send_header("Content-Length", str(len(response.body)))
        for name, value in _HEADERS.items():
            self.send_header(name, value)
        # A page that is open says so itself, where the browser would ask to log in each second.
        if status == HTTPStatus.UNAUTHORIZED and "X-Requested-With" not in self.headers:
            self.send_header("WWW-Authenticate", 'Basic realm="bridge-server"')
        if status == HTTPStatus.METHOD_NOT_ALLOWED:
            self.send_header("Allow", self.server.method)
        if self._has_unread_body:
            self.send_header("Connection", "close")
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(response.body)
        if self._has_unread_body:
            # To close on a client that is still sending would reset it, and it would not see why.
            self.connection.settimeout(_LINGER_S)
            while self.connection.recv(2**16):
                pass

    def version_string(self) -> str:
        return "bridge-server"

    def log_message(self, format: str, *args: Any) -> None:
        pass


def _carries(authorization: str, token: str) -> bool:
    """A browser and a URL can give the token only as a password, under any user name."""
    scheme, _, text = authorization.strip().partition(" ")
    given = text.strip().encode(errors="replace")
    if scheme.lower() == "basic":
        try:
            given = base64.b64decode(given).partition(b":")[2]
        except ValueError:
            return False
    return scheme.lower() in ("basic", "bearer") and hmac.compare_digest(given, token.encode())


def _is_this_machine(host: str, own_name: str) -> bool:
    name = (host.partition("]")[0][1:] if host[:1] == "[" else host.partition(":")[0]).lower()
    with contextlib.suppress(ValueError):
        ipaddress.ip_address(name)
        return True
    return name in ("localhost", own_name)
