"""Notices a pole that still runs but can no longer match well: ranging gone, a knocked camera, nothing fitting."""

from __future__ import annotations

import math
from collections import defaultdict

import numpy as np

from vitag_edge.association.calibration import Calibration
from vitag_edge.association.matcher import Matching
from vitag_edge.phones.registry import Phones

TILT_DEG = 3.0
RANGING_GAP_S = 10.0
FAIR_CHANCE_S = 8.0  # of walking and ranging, while someone unmatched walks in view at about that range
ABOUT_THAT_RANGE_M = 7.0
CROWD = 12  # among more walkers than this, a sound pole misses many
MATCHED_S = 2.0  # a wrong match seldom lasts this long
MISSES_FOR_SUSPICION, MISSES_FOR_DRIFT = 6, 12  # phones in a row


class HealthMonitor:
    def __init__(self, calibration: Calibration) -> None:
        self._calibration = calibration
        self._chance_s: dict[int, float] = defaultdict(float)  # by phone id
        self._matched_s: dict[int, float] = defaultdict(float)
        self._misses = 0.0
        self._ranging_stopped_s: float | None = None  # when the last range came

    def observe(self, matching: Matching) -> None:
        """Count the ranging phones in a row that should have fitted someone. One on a desk is not expected to."""
        if (step := matching.step) is None:
            return
        tracks, elapsed_s = matching.snapshot.tracks, step.phone_elapsed_s.tolist()
        standing = tracks.standing
        free = (tracks.unseen_s == 0) & ~standing
        free[[pair.track for pair in matching.confident]] = False
        free &= free.sum() <= CROWD
        near = np.abs(np.abs(tracks.position[free, None]) - step.readings.range_m) < ABOUT_THAT_RANGE_M
        candidates = np.flatnonzero(near.any(axis=0) & step.readings.walking)
        for phone in candidates:
            key, dt = matching.phone_ids[phone], elapsed_s[phone]
            if self._chance_s[key] < FAIR_CHANCE_S <= self._chance_s[key] + dt and self._matched_s[key] < MATCHED_S:
                self._misses += min(1.0, free.sum() / len(candidates))  # not all can be those few people's
                self._calibration.offset_suspect |= self._misses >= MISSES_FOR_SUSPICION
            self._chance_s[key] += dt
        for pair in matching.confident:
            if step.population.ranging[pair.phone]:
                self._matched_s[key := matching.phone_ids[pair.phone]] += elapsed_s[pair.phone]
                if self._matched_s[key] >= MATCHED_S and not standing[pair.track]:
                    self._misses = 0.0
        for seconds in (self._chance_s, self._matched_s):
            for gone in seconds.keys() - matching.phone_ids:
                del seconds[gone]

    def watch_ranging(self, phones: Phones) -> None:
        """Only a new range shows that ranging works again. That the phones which lost it have left does not."""
        if phones.ranged_s != self._ranging_stopped_s:
            self._ranging_stopped_s = None
        # One phone may simply stop ranging. When all that could have stopped, the bridge or the AP has.
        streamed_s = [phone.streamed_s for phone in phones.values() if math.isfinite(phone.ranged_s)]
        if len(streamed_s) >= 2 and max(streamed_s) - phones.ranged_s > RANGING_GAP_S:
            self._ranging_stopped_s = phones.ranged_s

    def faults(self, tilt_rad: float) -> list[str]:
        faults = []
        if self._ranging_stopped_s is not None:
            faults.append("ranging stopped: phones that had FTM ranges no longer get any")
        if abs(tilt_deg := math.degrees(tilt_rad)) > TILT_DEG:
            way = "down" if tilt_deg > 0 else "up"
            faults.append(f"calibration drift: the camera points further {way} than configured")
        if self._misses >= MISSES_FOR_DRIFT:
            faults.append(f"calibration drift: none of the last {MISSES_FOR_DRIFT} phones fitted anyone in view")
        return faults
