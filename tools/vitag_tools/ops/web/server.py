"""Serves one page's files from memory. The page may load nothing from anywhere else."""

from __future__ import annotations

import socket
import ssl
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingTCPServer
from typing import Any

from vitag_engines.errors import UserError

TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
POLICY = "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; connect-src "
MAX_CLIENTS = 128
CLIENT_TIMEOUT_S = 5.0


class PageHandler(BaseHTTPRequestHandler):
    server: PageServer
    protocol_version = "HTTP/1.1"
    timeout = CLIENT_TIMEOUT_S
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        name = self.path.partition("?")[0].removeprefix("/") or "index.html"
        if name in self.server.files:
            self.reply(f"{TYPES[Path(name).suffix]}; charset=utf-8", self.server.files[name])
        else:
            self.send_error(HTTPStatus.NOT_FOUND)

    def reply(self, content_type: str, body: bytes) -> None:
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Content-Security-Policy", POLICY + self.server.may_connect_to)
        self.send_header("Cross-Origin-Resource-Policy", "same-origin")
        self.send_header("X-Content-Type-Options", "nosniff")
        self.send_header("Cache-Control", "no-store")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """Who opened a page, and from which address, is not recorded."""


class PageServer(ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    request_queue_size = MAX_CLIENTS
    handler = PageHandler
    may_connect_to = "'self'"

    def __init__(self, page: str, address: str, port: int) -> None:
        """An empty `address` is every interface."""
        folders = Path(__file__).with_name("common"), Path(__file__).with_name(page)
        self.files = {
            path.name: path.read_bytes() for each in folders for path in each.iterdir() if path.suffix in TYPES
        }
        self._slots = threading.Semaphore(MAX_CLIENTS)
        if ":" in address or (not address and socket.has_dualstack_ipv6()):
            self.address_family = socket.AF_INET6
        try:
            super().__init__((address, port), self.handler)
        except OSError as error:
            where = f"{address}:{port}" if address else f"port {port}"
            raise UserError(f"cannot listen on {where}: {error.strerror}. Change --port or --address.") from error

    @contextmanager
    def in_background(self) -> Iterator[None]:
        threading.Thread(target=self.serve_forever, args=[0.1], name="web", daemon=True).start()
        with self:
            try:
                yield
            finally:
                self.shutdown()

    def verify_request(self, request: Any, client_address: Any) -> bool:
        return self._slots.acquire(timeout=CLIENT_TIMEOUT_S)

    def finish_request(self, request: Any, client_address: Any) -> None:
        try:
            super().finish_request(request, client_address)
        except OSError:
            pass  # a client that hangs up, or that distrusts the certificate
        finally:
            self._slots.release()


class PhonePageServer(PageServer):
    may_connect_to = "wss:"  # the broker's port is in the part of the link that no server sees

    def __init__(self, address: str, port: int, certificate: Path, key: Path) -> None:
        self._tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        try:
            self._tls.load_cert_chain(certificate, key, password="")  # never prompt
        except OSError as error:
            cause = "not a certificate and its key" if isinstance(error, ssl.SSLError) else error.strerror
            raise UserError(f"{certificate}, {key}: {cause}. Give a readable PEM pair with no passphrase.") from error
        super().__init__("phone_page", address, port)

    def get_request(self) -> tuple[socket.socket, Any]:
        """The handshake is left to the client's own thread, so that a slow one holds up nobody else."""
        plain, address = super().get_request()
        return self._tls.wrap_socket(plain, server_side=True, do_handshake_on_connect=False), address
