"""Fills a timeline from a running pole, or by replaying a recording."""

from __future__ import annotations

import math
import time
from collections.abc import Iterable, Iterator

import msgspec
from paho.mqtt.client import MQTTMessage

from vitag_edge.config import Config
from vitag_edge.pipeline import ASKED_FOR_S
from vitag_edge.protocol import Status, Topic
from vitag_edge.site import Site
from vitag_edge.storage.recording import Recorded
from vitag_edge.view import View
from vitag_engines.errors import UserError
from vitag_tools.ops.connection import Connection
from vitag_tools.ops.web.timeline import Timeline
from vitag_tools.replay.driver import open_pipeline, replay, settings_of

ASK_EVERY_S = ASKED_FOR_S / 4
MAX_TIMELINE_BYTES = 500_000_000  # hours of a usual street; the daemon starts a new recording every ten minutes


def connect_to_pole(config: Config) -> Connection:
    return Connection(config.mqtt, *(str(Topic(config.pole, kind)) for kind in ("site", "status", "view", "leave/+")))


def follow_pole(timeline: Timeline, connection: Connection, pole: str) -> None:
    """For ever. The pole is asked for its view only while a browser is watching."""
    asked_s = -math.inf
    while True:
        for message in connection.messages(0.1):
            _take(timeline, message)
        now_s = time.monotonic()
        timeline.forget_old(now_s)
        if not connection.client.is_connected():
            timeline.problems["broker"] = "The broker cannot be reached. Trying again."
            timeline.status = None  # a broker that restarts may have lost the last will
        elif timeline.watched and now_s - asked_s >= ASK_EVERY_S:
            asked_s = now_s
            try:
                connection.publish(str(Topic(pole, "ask/view")), b"{}")
                timeline.problems.pop("broker", None)
            except UserError as error:
                timeline.problems["broker"] = str(error)


def _take(timeline: Timeline, message: MQTTMessage) -> None:
    kind, _, device = message.topic.split("/", 3)[3].partition("/")
    try:
        if kind == "leave":
            timeline.forget_alerts(device)
        elif kind == "status":
            timeline.status = msgspec.json.decode(message.payload, type=Status)
        elif kind == "site":
            timeline.add_site(0.0, msgspec.json.decode(message.payload, type=Site))
        elif timeline.watched and not message.retain:
            timeline.add_view(message.timestamp, msgspec.json.decode(message.payload, type=View))
        timeline.problems.pop(kind, None)
    except (ValueError, RecursionError) as error:
        timeline.problems[kind] = f"The pole's {kind} cannot be read: {error}. Use the version of vitag that it runs."


class Replayed:
    """A recording, checked at once and then run through the daemon's core."""

    def __init__(self, messages: Iterable[Recorded], source: str, override: Config | None = None) -> None:
        self._rest, self._source, self._override = iter(messages), source, override
        first = next(self._rest, None)
        self._pipeline = open_pipeline(settings_of(first, override, source))
        assert first, "settings_of refuses an empty recording"
        self._first = first

    def fill(self, timeline: Timeline) -> list[tuple[float, View]]:
        """Returns the frames in which an alert fired."""
        site, alerted = self._pipeline.config.site, []
        timeline.add_site(0.0, site)
        for at_s, message in replay(self._asking(), self._override, source=self._source, core=lambda _: self._pipeline):
            if not isinstance(message.payload, View):
                continue
            at_s = round(at_s - self._first.arrived_s, 3)
            if site != self._pipeline.config.site:
                timeline.add_site(at_s, site := self._pipeline.config.site)
            timeline.add_view(at_s, message.payload)
            if message.payload.alerts:
                alerted.append((at_s, message.payload))
            if timeline.size_bytes > MAX_TIMELINE_BYTES:
                timeline.problems["view"] = f"Too long: only the first {at_s / 60:.0f} minutes are shown."
                break
        if not timeline.size_bytes:
            timeline.problems["view"] = "This recording holds no usable camera frames."
        timeline.complete = True
        return alerted

    def _asking(self) -> Iterator[Recorded]:
        ask, asked_s = str(Topic(self._pipeline.config.pole, "ask/view")), -math.inf
        yield self._first
        for message in self._rest:
            if message.arrived_s - asked_s >= ASK_EVERY_S:
                yield Recorded(asked_s := message.arrived_s, ask, b"{}")
            yield message
