"""What every phone must do with an alert: show it once, and only while it is fresh."""

from __future__ import annotations

import unicodedata
from collections import OrderedDict
from typing import Literal, NamedTuple

from vitag_edge.protocol import Alert, ImuBatch, Refused, decode, parse_topic
from vitag_edge.sensing.clock import SenderClock

REMEMBERED_ALERTS = 4096
REMEMBERED_PHONES = 1024

Verdict = Literal["fresh", "duplicate", "late", "unchecked"]


class Heard(NamedTuple):
    device: str
    alert: Alert
    verdict: Verdict


class Subscriber:
    """An app compares `expires_t` with its own IMU clock. This is no phone, so it learns that clock from `imu/`."""

    def __init__(self) -> None:
        self._seen: OrderedDict[tuple[str, str], None] = OrderedDict()
        self._clocks: OrderedDict[str, SenderClock] = OrderedDict()

    def hear(self, topic: str, payload: bytes, arrived_s: float) -> Heard | None:
        try:
            parsed = parse_topic(topic)
            if parsed.kind == "alert":
                alert = decode(payload, Alert)
                return Heard(parsed.device, alert, self._judge(parsed.device, alert, arrived_s))
            if parsed.kind == "imu":
                self._set_clock(parsed.device, max(decode(payload, ImuBatch).t), arrived_s)
        except Refused:
            pass
        return None

    def _set_clock(self, device: str, sent_t: float, arrived_s: float) -> None:
        self._clocks.setdefault(device, SenderClock()).observe(sent_t, arrived_s)
        self._clocks.move_to_end(device)
        if len(self._clocks) > REMEMBERED_PHONES:
            self._clocks.popitem(last=False)

    def _judge(self, device: str, alert: Alert, now_s: float) -> Verdict:
        if (alert.source, alert.id) in self._seen:  # the pair that CloudEvents makes unique
            return "duplicate"
        self._seen[alert.source, alert.id] = None
        if len(self._seen) > REMEMBERED_ALERTS:
            self._seen.popitem(last=False)
        if device not in self._clocks:
            return "unchecked"
        return "late" if now_s - self._clocks[device].offset_s > alert.data.expires_t else "fresh"


def printable(text: str) -> str:
    """Text from the network must not drive the terminal."""
    return "".join(repr(char)[1:-1] if unicodedata.category(char) == "Cc" else char for char in text)
