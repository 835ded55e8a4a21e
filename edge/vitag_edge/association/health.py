"""Notices a pole that still runs but can no longer match well: ranging gone, a knocked camera, nothing fitting."""

from __future__ import annotations

import math
from collections import deque
from dataclasses import dataclass

from vitag_edge.association.matcher import Matching
from vitag_edge.association.scene import Scene

TILT_DEG = 3.0
RANGING_GAP_S = 10.0
FAIR_CHANCE_S = 20.0  # of ranging, with someone unmatched in view
MATCHED_S = 4.0  # a wrong match seldom lasts this long
PHONES_JUDGED = 12


@dataclass
class Record:
    chance_s: float = 0.0
    matched_s: float = 0.0
    judged: bool = False


class Vigil:
    def __init__(self) -> None:
        self.concerns: list[str] = []
        self._records: dict[int, Record] = {}  # by phone serial
        self._outcomes: deque[bool] = deque(maxlen=PHONES_JUDGED)
        self._at_s = float("-inf")

    def observe(self, scene: Scene, matching: Matching | None, now_s: float) -> None:
        self._records = {phone.serial: self._records.get(phone.serial, Record()) for phone in scene.phones.values()}
        if matching and now_s - matching.window.at_s < 1:
            self._judge(scene, matching, now_s)
        self._at_s, self.concerns = now_s, []

        # One phone may simply stop ranging. When all that could have stopped, the bridge or the AP has.
        ranged_s = [phone.ranged_s for phone in scene.phones.values() if math.isfinite(phone.ranged_s)]
        if len(ranged_s) >= 2 and max(p.heard_s for p in scene.phones.values()) - max(ranged_s) > RANGING_GAP_S:
            self.concerns.append("ranging stopped: phones that had FTM ranges no longer get any")
        if abs(tilt_deg := math.degrees(scene.tilt_rad)) > TILT_DEG:
            way = "down" if tilt_deg > 0 else "up"
            self.concerns.append(f"calibration drift: the camera points further {way} than configured")
        if len(self._outcomes) == PHONES_JUDGED and not any(self._outcomes):
            self.concerns.append(f"calibration drift: none of the last {PHONES_JUDGED} phones fitted anyone in view")

    def _judge(self, scene: Scene, matching: Matching, now_s: float) -> None:
        dt, window, confident = min(now_s - self._at_s, 1.0), matching.window, matching.confident
        matched = {window.phone_serials[pair.phone] for pair in confident}
        for phone in scene.phones.values():
            record = self._records[phone.serial]
            record.matched_s += dt * (phone.serial in matched)
            record.chance_s += dt * (now_s - phone.ranged_s < 2 and len(window.serials) > len(confident))
            if record.matched_s >= MATCHED_S > record.matched_s - dt and phone.serial in matched:
                self._outcomes.append(True)
                record.judged = True
            elif record.chance_s >= FAIR_CHANCE_S and not record.judged:
                self._outcomes.append(False)
                record.judged = True
