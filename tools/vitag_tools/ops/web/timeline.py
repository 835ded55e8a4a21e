"""What the live view can show: a whole recording, or the last moments of a running pole."""

from __future__ import annotations

import math
import secrets
import threading
import time
from bisect import bisect_right
from operator import itemgetter
from typing import Any, TypeVar

import msgspec

from vitag_edge.protocol import Status
from vitag_edge.site import Site
from vitag_edge.view import AlertView, View

SHORTEST_STEP_S = 0.06  # a fast camera's extra frames would only make the page work harder
LIVE_FRAMES_S = 30.0
LIVE_ALERTS_S = 600.0
ALERTS_SHOWN = 100
WATCHED_FOR_S = 5.0  # after a browser last asked

Item = TypeVar("Item")


class Timeline:
    """One thread adds to it, and any may read. A running pole's times are on `time.monotonic`; a recording's from 0."""

    def __init__(self, title: str, *, live: bool) -> None:
        self.title, self.live = title, live
        self.status: Status | None = None
        self.problems: dict[str, str] = {}  # the viewer's own, by what they are about
        self.complete = False
        self.end_s = 0.0
        self.size_bytes = 0
        self._id = secrets.token_hex(8)  # tells an open page that the viewer was restarted
        self._lock = threading.Lock()
        self._asked_s = -math.inf
        self._sites: list[tuple[float, Site]] = []
        self._frames: list[tuple[float, msgspec.Raw]] = []
        self._alerts: list[tuple[float, AlertView]] = []

    @property
    def watched(self) -> bool:
        return time.monotonic() - self._asked_s < WATCHED_FOR_S

    def add_site(self, at_s: float, site: Site) -> None:
        with self._lock:
            self._sites = [(at_s, site)] if self.live else [*self._sites, (at_s, site)]

    def add_view(self, at_s: float, view: View) -> None:
        with self._lock:
            self._alerts += [(at_s, alert) for alert in view.alerts]
            if not self._frames or at_s - self._frames[-1][0] >= SHORTEST_STEP_S:
                encoded = msgspec.json.encode(view)
                self._frames.append((at_s, msgspec.Raw(encoded)))
                self.end_s, self.size_bytes = at_s, self.size_bytes + len(encoded)

    def forget_old(self, now_s: float) -> None:
        with self._lock:
            self._frames = _between(self._frames, now_s - LIVE_FRAMES_S, math.inf)
            self._alerts = _between(self._alerts, now_s - LIVE_ALERTS_S, math.inf)[-ALERTS_SHOWN:]

    def forget_alerts(self, device: str) -> None:
        with self._lock:
            self._alerts = [(at_s, alert) for at_s, alert in self._alerts if alert.device != device]

    def excerpt(self, after_s: float, until_s: float) -> dict[str, Any]:
        """The frames in this span, with the sites and the latest alerts up to its end."""
        self._asked_s = now_s = time.monotonic()
        with self._lock:
            return {
                "id": self._id,
                "title": self.title,
                "live": self.live,
                "status": self.status,
                "problems": list(self.problems.values()),
                "complete": self.complete,
                "end_s": now_s if self.live else self.end_s,
                "sites": self._sites,
                "frames": _between(self._frames, after_s, until_s),
                "alerts": _between(self._alerts, -math.inf, until_s)[-ALERTS_SHOWN:],
            }


def _between(items: list[tuple[float, Item]], after_s: float, until_s: float) -> list[tuple[float, Item]]:
    return items[bisect_right(items, after_s, key=itemgetter(0)) : bisect_right(items, until_s, key=itemgetter(0))]
