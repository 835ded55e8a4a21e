"""Serves the live view. It shows where people are, so it answers only those who asked for this machine by name."""

from __future__ import annotations

import ipaddress
import math
import sys
import threading
from collections.abc import Iterable
from http import HTTPStatus
from urllib.parse import parse_qsl, urlsplit

import msgspec

from vitag_edge.config import Config
from vitag_edge.storage.recording import Recorded
from vitag_tools.ops.web.server import PageHandler, PageServer
from vitag_tools.ops.web.sources import Replayed, connect_to_pole, follow_pole
from vitag_tools.ops.web.timeline import Timeline

LOOPBACK = "127.0.0.1"
PORT = 8080


class ViewHandler(PageHandler):
    server: ViewServer

    def do_GET(self) -> None:
        path, _, query = self.path.partition("?")
        try:
            host = urlsplit("//" + self.headers.get("Host", "")).hostname
            span = {name: float(value) for name, value in parse_qsl(query if path == "/timeline" else "")}
        except ValueError:
            self.send_error(HTTPStatus.BAD_REQUEST)
            return
        # Any web site can point a name of its own at this machine, and would then be allowed to read the answers.
        if host not in ("localhost", LOOPBACK, "::1", self.server.address, self.connection.getsockname()[0]):
            self.send_error(HTTPStatus.FORBIDDEN, "Open the view as localhost, or by the address that it listens on")
        elif path != "/timeline":
            super().do_GET()
        elif self.headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin"):
            self.send_error(HTTPStatus.FORBIDDEN, "Another site may not switch the view on")
        else:
            excerpt = self.server.timeline.excerpt(span.get("after_s", -math.inf), span.get("until_s", math.inf))
            self.reply("application/json", msgspec.json.encode(excerpt))


class ViewServer(PageServer):
    handler = ViewHandler

    def __init__(self, timeline: Timeline, address: str, port: int) -> None:
        super().__init__("view_page", address, port)
        self.timeline, self.address = timeline, address.lower()
        host, port = self.socket.getsockname()[:2]
        self.is_private = ipaddress.ip_address(host).is_loopback
        self.url = f"http://[{host}]:{port}/" if ":" in host else f"http://{host}:{port}/"

    def announce(self) -> None:
        print(f"The view is at {self.url}  Stop it with Ctrl-C.", flush=True)
        if not self.is_private:
            print("vitag: the view has no login. Whoever can reach that port sees where people are.", file=sys.stderr)


def show_pole(config: Config, address: str = LOOPBACK, port: int = PORT) -> None:
    """Until interrupted."""
    timeline = Timeline(config.pole, live=True)
    server = ViewServer(timeline, address, port)
    with server.in_background(), connect_to_pole(config) as connection:
        server.announce()
        follow_pole(timeline, connection, config.pole)


def show_recording(
    messages: Iterable[Recorded], title: str, override: Config | None = None, address: str = LOOPBACK, port: int = PORT
) -> None:
    """Until interrupted. The page can play the start while the rest is still being worked out."""
    recording, timeline = Replayed(messages, title, override), Timeline(title, live=False)
    server = ViewServer(timeline, address, port)
    with server.in_background():
        server.announce()
        recording.fill(timeline)
        threading.Event().wait()
