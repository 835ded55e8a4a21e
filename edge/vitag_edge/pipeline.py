"""The core: a message and its arrival time in, messages out. It does no I/O and reads no clock.

The daemon, replay, the demo and evaluation all drive this class, so what is measured is what is deployed.
Every `_s` time is on the pole's clock, which may have any origin but must never step.
"""

from __future__ import annotations

from collections import Counter

from vitag_edge.alerts.alerter import Alerter
from vitag_edge.association.calibration import Learned
from vitag_edge.association.health import HealthMonitor
from vitag_edge.association.matcher import Matcher, Matching
from vitag_edge.config import Config
from vitag_edge.phones.registry import Phones
from vitag_edge.protocol import (
    Announcement,
    Frame,
    Matches,
    Outgoing,
    Range,
    Refused,
    Topic,
    WhyQuestion,
    decode,
    parse_topic,
)
from vitag_edge.tracking.scene import Scene
from vitag_edge.view import draw_view
from vitag_engines.signature import Backend
from vitag_engines.stages import StageTimer, untimed

ASKED_FOR_S = 10.0  # one `ask/view` or `ask/tracks` switches that stream on for this long


class Pipeline:
    def __init__(
        self,
        config: Config,
        backend: Backend,
        *,
        run_id: str,
        learned: Learned | None = None,
        stage: StageTimer = untimed,
    ) -> None:
        """`run_id` seeds the alert ids, so the daemon must never use one twice. `learned` is from an earlier run."""
        self.config = config
        self.scene = Scene(config.site)
        self.phones = Phones()
        self.matcher = Matcher(config.site, backend, learned, stage)
        self.alerter = Alerter(config, run_id)
        self.dropped: Counter[str] = Counter()  # messages, by reason
        self.latest: Matching | None = None
        self._stage = stage
        self._health = HealthMonitor(self.matcher.calibration)
        self._asked_s = dict.fromkeys(("ask/view", "ask/tracks"), float("-inf"))

    def configure(self, config: Config) -> None:
        """Apply new settings for the same pole. Matches, visits and cooldowns carry on."""
        self.config = config
        self.scene.configure(config.site)
        self.matcher.calibration.configure(config.site)
        self.alerter.configure(config)

    def receive(self, topic: str, payload: bytes, arrived_s: float) -> list[Outgoing]:
        """Take one message. A bad one is counted in `dropped` and changes nothing else."""
        try:
            return self._route(parse_topic(topic), payload, arrived_s)
        except Refused as refusal:
            self.dropped[refusal.reason] += 1
            return []

    def tick(self, now_s: float) -> list[Outgoing]:
        """Call a few times a second: phones time out, and announcements go out, even with the camera down."""
        for device in self.phones.expire(now_s):
            self.alerter.log.note(device, now_s, "silent", "its stream stopped")
        return self.alerter.tick(self.phones, now_s)

    def forget(self, device: str) -> None:
        """Erase everything held about one phone."""
        self.phones.forget(device)
        self.alerter.forget(device)
        self.latest = None

    def concerns(self) -> list[str]:
        """Why the core itself would call the pole degraded."""
        return [*self.matcher.calibration.concerns, *self._health.concerns(self.phones, self.scene.tilt_rad)]

    def _route(self, topic: Topic, payload: bytes, now_s: float) -> list[Outgoing]:
        match topic.kind if topic.pole == self.config.pole else None:
            case "imu":
                self._imu(topic.device, payload, now_s)
            case "ftm":
                self.phones.hear_range(topic.device, decode(payload, Range), now_s)
            case "tracks":
                return self._frame(decode(payload, Frame), now_s)
            case "leave":
                self.forget(topic.device)
            case "announce":
                receipt = self.alerter.announcements.take(decode(payload, Announcement), now_s)
                return [Outgoing(self._topic("answer/announce"), receipt, qos=1), *self.tick(now_s)]
            case "ask/why":
                answer = self.alerter.log.explain(decode(payload, WhyQuestion).device, now_s)
                return [Outgoing(self._topic("answer/why"), answer, qos=1)]
            case "ask/view" | "ask/tracks":
                self._asked_s[topic.kind] = now_s
            case _:
                raise Refused("bad_topic")
        return []

    def _imu(self, device: str, payload: bytes, now_s: float) -> None:
        try:
            self.phones.hear_imu(device, payload, now_s)
        except Refused as refusal:
            self.alerter.log.note_rarely(device, now_s, "refused", f"its IMU data is dropped as {refusal.reason}")
            raise

    def _frame(self, frame: Frame, now_s: float) -> list[Outgoing]:
        with self._stage("sense"):
            snapshot = self.scene.see(frame, now_s)
        self.latest = matching = self.matcher.match(snapshot, self.phones, self.config.matching.min_p)
        self._health.observe(matching)
        with self._stage("alert"):
            alerts = self.alerter.decide(matching, self.phones, now_s)
        outgoing = [*alerts, Outgoing(self._topic("matches"), Matches(frame.t, matching.matches))]
        if now_s - self._asked_s["ask/tracks"] < ASKED_FOR_S:  # a ZED's frames, for `vitag calibrate`
            outgoing.append(Outgoing(self._topic("answer/tracks"), frame))
        if now_s - self._asked_s["ask/view"] < ASKED_FOR_S:
            outgoing.append(Outgoing(self._topic("view"), draw_view(frame.t, matching, self.alerter.fired)))
        self.alerter.fired.clear()
        return outgoing

    def _topic(self, kind: str) -> str:
        return str(Topic(self.config.pole, kind))
