"""Turns matches into alerts, each for one phone and about nobody else."""

from __future__ import annotations

import uuid
from collections import Counter, deque
from collections.abc import Mapping

import shapely

from vitag_edge.alerts.announcements import Announcements
from vitag_edge.alerts.log import DecisionLog
from vitag_edge.alerts.rules import (
    FIRST_STEP_S,
    IN_SIGHT_S,
    Placement,
    TrackMotion,
    Watch,
    present_motion,
    rules_of,
    watch,
)
from vitag_edge.alerts.standing import standings
from vitag_edge.association.matcher import Matching
from vitag_edge.config import Config
from vitag_edge.limits import MAX_PHONES
from vitag_edge.phones.phone import Phone
from vitag_edge.protocol import Alert, AlertData, Outgoing, Topic
from vitag_engines.signature import Mask

FRESH_FRAME_S = 1.0
STANDING_EVERY_S = 1.0

RuleKey = tuple[str, str | None]  # name and zone


class Alerter:
    def __init__(self, config: Config, run_id: str) -> None:
        self.log = DecisionLog()
        self.announcements = Announcements()
        self.decided: Counter[str] = Counter()  # alerts by rule, in shadow mode too
        self.fired: deque[tuple[str, AlertData]] = deque(maxlen=MAX_PHONES)  # since the last frame, for the view
        # A plain counter would tell a phone how many others were alerted, so ids are hashed with a secret.
        self._secret, self._issued = uuid.uuid5(uuid.NAMESPACE_OID, run_id), 0
        self._watches: dict[RuleKey, Watch] = {}
        self._quiet_until_s: dict[tuple[str, RuleKey], float] = {}
        self._matching: Matching | None = None
        self._standing: dict[str, str] = {}
        self._stood_s = float("-inf")
        self.configure(config)

    def configure(self, config: Config) -> None:
        self._pole, self._shadow = config.pole, config.shadow
        zones = {zone.name: shapely.Polygon(zone.polygon) for zone in config.site.zones}
        self.announcements.zones, self.announcements.shadow = zones, config.shadow
        before, self._watches = self._watches, {}
        for rule in rules_of(config.site):
            key, new = (rule.name, getattr(rule, "zone", None)), watch(rule, zones)
            if (old := before.get(key)) and old.rule == rule and old.zone == new.zone:
                new = old
            elif old and type(old) is type(new):
                new.occasions = old.occasions  # a reworded rule must not alert the same visit again
            self._watches[key] = new

    def decide(self, matching: Matching, phones: Mapping[str, Phone], now_s: float) -> list[Outgoing]:
        self._matching, outgoing = matching, []
        motion = present_motion(matching.snapshot)
        for key, watched in self._watches.items():
            rule, placements = watched.rule, _placements(matching, phones, motion, watched.concerned(motion))
            for device, occasion in watched.due(placements, now_s):
                if (wait_s := self._quiet_until_s.get((device, key), now_s) - now_s) > 0:
                    if not occasion.excused:
                        self.log.note(device, now_s, "cooldown", f"rule {rule.name!r} is quiet for {wait_s:.0f} s more")
                    occasion.excused = True
                    continue
                occasion.alerted, self._quiet_until_s[device, key] = True, now_s + rule.cooldown_s
                data = AlertData(*key, rule.severity, rule.text, round(placements[device].p, 3), expires_t=0)
                outgoing += self._send(self._new_id(), device, phones[device], data, now_s, now_s + rule.expiry_s)
        return outgoing

    def tick(self, phones: Mapping[str, Phone], now_s: float) -> list[Outgoing]:
        if self._matching and now_s - self._matching.snapshot.arrived_s > FRESH_FRAME_S:
            self._matching = None
        if now_s - self._stood_s >= STANDING_EVERY_S:
            self._stood_s, before, self._standing = now_s, self._standing, {}
            for device, reason, detail in standings(self._matching, phones, now_s):
                self._standing[device] = reason
                if reason != before.get(device):
                    self.log.note(device, now_s, reason, detail)
            self.log.expire(now_s)
            self._quiet_until_s = {key: until_s for key, until_s in self._quiet_until_s.items() if until_s > now_s}
        return self._announce(phones, now_s)

    def forget(self, device: str) -> None:
        self.fired = deque((each for each in self.fired if each[0] != device), MAX_PHONES)
        self._standing.pop(device, None)
        self._quiet_until_s = {key: until_s for key, until_s in self._quiet_until_s.items() if key[0] != device}
        self.log.forget(device)
        self.announcements.forget(device)
        for watched in self._watches.values():
            watched.forget(device)

    def _announce(self, phones: Mapping[str, Phone], now_s: float) -> list[Outgoing]:
        placements = {}
        if matching := self._matching:
            placed = _placements(matching, phones, present_motion(matching.snapshot))
            placements = {device: placement for device, placement in placed.items() if placement.unseen_s < IN_SIGHT_S}
        outgoing = []
        for notice, device in self.announcements.due(phones, placements, now_s):
            said, alert_id = notice.announcement, self._new_id()
            confidence = round(placements[device].p, 3) if device in placements else 0.0
            data = AlertData("announcement", said.zone, said.severity, said.text or "", confidence, expires_t=0)
            if notice.cancelled:
                data.severity, data.text, data.cancels = "minor", f"Cancelled: {said.text}", notice.told.pop(device)
            else:
                notice.told[device] = alert_id
            outgoing += self._send(alert_id, device, phones[device], data, now_s, notice.until_s)
        return outgoing

    def _new_id(self) -> str:
        self._issued += 1
        return str(uuid.uuid5(self._secret, str(self._issued)))

    def _send(
        self, alert_id: str, device: str, phone: Phone, data: AlertData, now_s: float, expires_s: float
    ) -> list[Outgoing]:
        self.decided[data.rule] += 1
        self.fired.append((device, data))
        detail = f"rule {data.rule!r}, zone {data.zone!r}, p = {data.confidence:.2f}"
        self.log.note(device, now_s, "shadowed" if self._shadow else "alerted", detail)
        if self._shadow:
            return []
        data.expires_t = round(expires_s - phone.clock.offset_s, 3)
        alert = Alert(alert_id, f"/vitag/{self._pole}", data)
        return [Outgoing(str(Topic(self._pole, "alert", device)), alert, qos=1, expires_s=expires_s)]


def _placements(
    matching: Matching, phones: Mapping[str, Phone], motion: TrackMotion, area: Mask | None = None
) -> dict[str, Placement]:
    tracks = matching.snapshot.tracks
    return {
        device: Placement(
            int(tracks.id[track]),
            complex(motion.position[track]),
            p_place,
            track,
            float(tracks.unseen_s[track]),
            phones[device].still_s,
            matching.snapshot.arrived_s - phones[device].set_off_s < FIRST_STEP_S,
        )
        for (track, phone, _), p_place in zip(matching.pairs, matching.p_place(area), strict=True)
        if p_place >= matching.min_p and (device := matching.devices[phone]) in phones
    }
