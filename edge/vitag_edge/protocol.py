"""Protocol version 1: topics and wire messages. `docs/protocol.md` describes them for those who send and receive."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

from vitag_edge.limits import MAX_BATCH_SAMPLES, MAX_FRAME_AGE_S, MAX_PAYLOAD_BYTES, MAX_PEOPLE, MAX_TEXT_CHARACTERS

ID_PATTERN = "[A-Za-z0-9._-]{1,64}"
Id = Annotated[str, Meta(pattern=f"^{ID_PATTERN}$(?!\\n)")]  # Python's $ alone would let a last newline pass
Text = Annotated[str, Meta(min_length=1, max_length=MAX_TEXT_CHARACTERS)]
Name = Annotated[str, Meta(min_length=1, max_length=64)]
Severity = Literal["minor", "moderate", "severe", "extreme"]  # the Common Alerting Protocol's words
Steps = Literal["unchecked", "in use", "not seen"]

# The bounds are far past what any sensor reports. They keep every later sum finite.
Seconds = Annotated[float, Meta(ge=-1e11, le=1e11)]
Acceleration = Annotated[float, Meta(ge=-400, le=400)]
Rate = Annotated[float, Meta(ge=-100, le=100)]
Field = Annotated[float, Meta(ge=-1e4, le=1e4)]
Unit = Annotated[float, Meta(ge=-1.1, le=1.1)]
Pixels = Annotated[float, Meta(ge=-1e5, le=1e5)]

# What the daemon subscribes to, below the pole's prefix.
INPUT_FILTERS = ("tracks", "imu/+", "ftm/+", "leave/+", "announce", "ask/view", "ask/tracks", "ask/why")


class Refused(Exception):
    """A message that is dropped. `reason` is one of a few fixed words, fit for a metric's label."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason


class ImuBatch(Struct, omit_defaults=True):
    """`imu/<device>`: equal-length columns, in Android's axes."""

    t: Annotated[list[Seconds], Meta(min_length=1, max_length=MAX_BATCH_SAMPLES)]
    acc: list[tuple[Acceleration, Acceleration, Acceleration]]
    gyro: list[tuple[Rate, Rate, Rate]]
    mag: list[tuple[Field, Field, Field]] | None = None
    quat: list[tuple[Unit, Unit, Unit, Unit]] | None = None
    gravity: list[tuple[Acceleration, Acceleration, Acceleration]] | None = None

    def __post_init__(self) -> None:
        columns = (self.acc, self.gyro, self.mag, self.quat, self.gravity)
        if any(column is not None and len(column) != len(self.t) for column in columns):
            raise ValueError("columns differ in length")


class Range(Struct, omit_defaults=True):
    """`ftm/<device>`: one FTM range. `t` is on the phone's IMU clock."""

    range_m: Annotated[float, Meta(ge=-100, le=1000)]
    t: Seconds | None = None
    std_m: Annotated[float, Meta(ge=0, le=1000)] | None = None


class Detection(Struct):
    track: Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]  # negative: the tracker has not confirmed this person
    box: tuple[Pixels, Pixels, Pixels, Pixels]  # centre x, centre y, width, height
    depth_m: Annotated[float, Meta(ge=-1e6, le=1e6)] | None = None


class Frame(Struct, omit_defaults=True):
    """`tracks`: everyone whom the camera sees."""

    t: Seconds
    people: Annotated[list[Detection], Meta(max_length=MAX_PEOPLE)]
    age_s: Annotated[float, Meta(ge=0, le=MAX_FRAME_AGE_S)] | None = None  # from the exposure until this was sent

    def __post_init__(self) -> None:
        tracks = [person.track for person in self.people if person.track >= 0]
        if len(set(tracks)) != len(tracks):
            raise ValueError("a track id stands twice")


class Announcement(Struct):
    """`announce`: an operator's message to a zone, or with `cancel` the end of the one that has this id."""

    id: Id
    zone: Name | None = None
    text: Text | None = None
    severity: Severity = "severe"
    duration_s: Annotated[float, Meta(gt=0, le=86400)] = 300.0
    cancel: bool = False

    def __post_init__(self) -> None:
        if not self.cancel and (self.zone is None or self.text is None):
            raise ValueError("an announcement needs a zone and a text")


class Receipt(Struct):
    """`answer/announce`: what the pole did with an announcement."""

    id: str
    accepted: bool
    detail: str


class WhyQuestion(Struct):
    """`ask/why`: an operator asks what the pole decided about one phone."""

    device: Id


class Decision(Struct):
    age_s: float
    reason: str  # a fixed word, such as `alerted`, `ambiguous` or `cooldown`
    detail: str


class WhyAnswer(Struct):
    """`answer/why`: oldest first."""

    device: str
    decisions: list[Decision]


class Match(Struct):
    track: int
    device: str
    p: float


class Matches(Struct):
    """`matches`: one for each frame, with that frame's own `t`."""

    t: float
    matches: list[Match]


class AlertData(Struct, omit_defaults=True):
    rule: str
    zone: str | None  # null for a rule that has no zone
    severity: Severity
    text: str
    confidence: float
    expires_t: float  # on the phone's own IMU clock
    cancels: str | None = None  # the id of an earlier alert that no longer holds


class Alert(Struct):
    """`alert/<device>`: a CloudEvents 1.0 event."""

    id: str
    source: str
    data: AlertData
    specversion: Literal["1.0"] = "1.0"
    type: Literal["vitag.alert"] = "vitag.alert"
    datacontenttype: Literal["application/json"] = "application/json"


class Status(Struct):
    """`status`: retained, and the daemon's last will."""

    state: Literal["online", "degraded", "stopped", "offline"]
    reasons: list[str]
    version: str
    config_hash: str = ""
    backend: str = ""
    shadow: bool = False
    steps: Steps = "unchecked"  # whether matched people's boxes show their steps, at a steady lag


class Heartbeat(Struct):
    """`heartbeat`: once a second, and all that a phone may know of its pole's health."""

    watching: bool  # frames are being matched, and alerts are not held back by shadow mode


@dataclass(frozen=True)
class Outgoing:
    """A message for the broker."""

    topic: str
    payload: Any  # anything msgspec encodes
    qos: int = 0
    retain: bool = False
    expires_s: float | None = None  # on the pole's clock; set for alerts, which must never be sent after it


@dataclass(frozen=True)
class Topic:
    pole: str
    kind: str  # `imu`, `tracks`, `ask/why`, ...
    device: str = ""

    def __str__(self) -> str:
        return f"vitag/v1/{self.pole}/{self.kind}" + (f"/{self.device}" if self.device else "")


_TOPIC = re.compile(
    f"vitag/v1/({ID_PATTERN})/(?:(imu|rtt|ftm|leave|alert)/({ID_PATTERN})"
    "|(tracks|site|status|matches|view|heartbeat|announce|(?:ask|answer)/[a-z]+))"
)


def parse_topic(topic: str) -> Topic:
    found = _TOPIC.fullmatch(topic)
    if not found:
        raise Refused("bad_topic")
    pole, device_kind, device, kind = found.groups()
    return Topic(pole, device_kind or kind, device or "")


Message = TypeVar("Message")


def decode(payload: bytes, kind: type[Message]) -> Message:
    if len(payload) > MAX_PAYLOAD_BYTES:
        raise Refused("too_large")
    try:
        return msgspec.json.decode(payload, type=kind)
    except msgspec.ValidationError as error:
        raise Refused("invalid") from error
    except (ValueError, RecursionError) as error:
        raise Refused("malformed") from error
