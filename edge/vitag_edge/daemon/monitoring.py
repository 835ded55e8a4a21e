"""The HTTP port: `/metrics` for Prometheus, and `/status`, which answers even when the broker does not."""

from __future__ import annotations

import socket
import threading
from collections.abc import Callable
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any

import msgspec
from prometheus_client import CollectorRegistry, generate_latest

from vitag_edge import config
from vitag_edge.protocol import Status
from vitag_engines.errors import UserError

MAX_CLIENTS = 32
CLIENT_TIMEOUT_S = 2.0


class MonitoringServer(ThreadingTCPServer):
    """Unlike prometheus-client's own server, it does not keep a thread for ever for each client that stalls."""

    allow_reuse_address = daemon_threads = True
    request_queue_size = MAX_CLIENTS

    def __init__(self, settings: config.Metrics, registry: CollectorRegistry, status: Callable[[], Status]) -> None:
        self.registry, self.status = registry, status
        self._slots = threading.Semaphore(MAX_CLIENTS)
        self.address_family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
        try:
            super().__init__((settings.host, settings.port), _Handler)
        except OSError as error:
            raise UserError(
                f"metrics.port: cannot listen on {settings.host}:{settings.port}: {error.strerror}. "
                "Stop the other vitag, or change metrics.host or metrics.port."
            ) from error

    def start(self) -> None:
        threading.Thread(target=self.serve_forever, name="monitoring", daemon=True).start()

    def process_request(self, request: Any, client_address: Any) -> None:
        self._slots.acquire()
        super().process_request(request, client_address)

    def shutdown_request(self, request: Any) -> None:
        super().shutdown_request(request)
        self._slots.release()

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A client that hangs up is not worth a traceback."""


class _Handler(BaseHTTPRequestHandler):
    server: MonitoringServer
    timeout = CLIENT_TIMEOUT_S

    def do_GET(self) -> None:
        match self.path.partition("?")[0]:
            case "/metrics":
                self._reply("text/plain; version=0.0.4; charset=utf-8", generate_latest(self.server.registry))
            case "/status":
                self._reply("application/json", msgspec.json.encode(self.server.status()))
            case _:
                self.send_error(HTTPStatus.NOT_FOUND, "Try /metrics or /status")

    def _reply(self, content_type: str, body: bytes) -> None:
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """A line for each scrape would fill the journal."""
