"""Everyone's visits to the zones, with a phone or without: the measure of whom the alerts reach, and how early."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

import numpy as np
import shapely

from vitag_edge.alerts.rules import HYSTERESIS_M, IN_SIGHT_S
from vitag_edge.association.matcher import Matching
from vitag_edge.events import Events, ZoneEntered, ZoneLeft, ZoneStayed
from vitag_edge.site import Zone
from vitag_edge.tracking.camera import Vectors
from vitag_edge.tracking.tracker import LOST_AFTER_S

SHORTEST_VISIT_S = 0.5
SHORTEST_TRACK_S = 1.0  # anything briefer is more likely the detector's mistake than a person
WARNS_FOR_S = 10.0  # an alert warns of an entry that follows within this


class _Key(NamedTuple):
    track_id: int
    zone: str


class _Warning(NamedTuple):
    at_s: float
    track_id: int
    zone: str
    rule: str
    device: str


@dataclass
class _Visit:
    entered_s: float
    position: complex
    hazard: bool
    number: int = 0  # given once it has lasted long enough to count
    stayed: bool = False
    phone: bool = False
    device: str | None = None
    rule: str | None = None
    lead_s: float | None = None


class Visits:
    def __init__(self, events: Events) -> None:
        self.people: Counter[bool] = Counter()  # who have come and gone, by whether a phone was placed with them
        self._events = events
        self._zones: dict[str, Zone] = {}
        self._open: dict[_Key, _Visit] = {}
        self._warnings: list[_Warning] = []
        self._seen: set[int] = set()
        self._had_phone: set[int] = set()
        self._numbers = count(1)
        self._slot, self._observed_s = -1, -math.inf

    @property
    def occupancy(self) -> dict[str, int]:
        inside = Counter(zone for (_, zone), visit in self._open.items() if visit.number)
        return {zone: inside[zone] for zone in self._zones}

    def configure(self, zones: list[Zone]) -> None:
        self._zones = {zone.name: zone for zone in zones}
        self._names = np.array(list(self._zones), object)
        self._polygons = np.array([shapely.Polygon(zone.polygon) for zone in zones], object)
        self._margins = shapely.buffer(self._polygons, HYSTERESIS_M)
        self._bounds = shapely.bounds(self._margins).reshape(-1, 4)
        shapely.prepare([*self._polygons, *self._margins])

    def warn(self, track_id: int, zone: str, rule: str, device: str, now_s: float) -> None:
        """An alert about this zone was decided for the phone that is placed with this person."""
        self._warnings.append(warning := _Warning(now_s, track_id, zone, rule, device))
        if visit := self._open.get(_Key(track_id, zone)):
            _credit(visit, warning)

    def observe(self, matching: Matching, position: Vectors, hazard: Callable[[str], bool], now_s: float) -> None:
        """Once a slot is enough, however fast the camera."""
        if matching.snapshot.slot == self._slot:
            return
        self._slot, tracks = matching.snapshot.slot, matching.snapshot.tracks
        row_of = {track_id: row for row, track_id in enumerate(tracks.id.tolist())}
        near, inside = self._locate(tracks.id, position)
        for key in [key for key in self._open if key not in near]:
            self._end(key, lost=key.track_id not in row_of, now_s=now_s)
        self._observed_s = now_s
        self._warnings = [each for each in self._warnings if now_s - each.at_s < WARNS_FOR_S]
        for key in sorted(inside - self._open.keys()):
            visit = self._open[key] = _Visit(now_s, complex(position[row_of[key.track_id]]), hazard(key.zone))
            for warning in self._warnings:
                if (warning.track_id, warning.zone) == key:
                    _credit(visit, warning)

        # Between two steps the matcher has nothing new.
        placed = _placed(matching) if matching.step and matching.pairs else {}
        for key, visit in list(self._open.items()):
            if key.track_id in placed:
                visit.phone, visit.device = True, placed[key.track_id]
            lasted_s = now_s - visit.entered_s
            if not visit.number and key not in inside:
                del self._open[key]
            elif (
                not visit.number and lasted_s >= SHORTEST_VISIT_S and tracks.unseen_s[row_of[key.track_id]] < IN_SIGHT_S
            ):
                visit.number = next(self._numbers)
                x_m, y_m = round(visit.position.real, 2), round(visit.position.imag, 2)
                self._events.add(ZoneEntered(key.zone, visit.number, x_m, y_m, visit.phone), now_s, visit.device)
            elif visit.number and not visit.stayed and lasted_s >= self._zones[key.zone].stay_s:
                visit.stayed = True
                self._events.add(
                    ZoneStayed(key.zone, visit.number, round(lasted_s, 1), visit.phone), now_s, visit.device
                )

        self._had_phone.update(placed)
        self._seen.update(tracks.id[tracks.age_s - tracks.unseen_s >= SHORTEST_TRACK_S].tolist())
        self._count_departed(set(row_of))

    def tick(self, now_s: float) -> None:
        if now_s - self._observed_s > LOST_AFTER_S:
            self.end_all(now_s)

    def end_all(self, now_s: float) -> None:
        """The camera or the daemon has stopped."""
        for key in list(self._open):
            self._end(key, lost=True, now_s=now_s)
        self._count_departed(set())

    def forget(self, device: str) -> None:
        self._warnings = [each for each in self._warnings if each.device != device]
        for visit in self._open.values():
            if visit.device == device:
                visit.device = None

    def _locate(self, ids: np.ndarray, position: Vectors) -> tuple[set[_Key], set[_Key]]:
        """The pairs of a track and a zone that are within the margin, and those that are inside."""
        west, south, east, north = self._bounds.T
        x_m, y_m = position.real[:, None], position.imag[:, None]
        rows, zones = ((x_m >= west) & (x_m <= east) & (y_m >= south) & (y_m <= north)).nonzero()

        def within(shapes: np.ndarray) -> set[_Key]:
            hit = shapely.intersects_xy(shapes[zones], position.real[rows], position.imag[rows])
            return set(map(_Key, ids[rows[hit]].tolist(), self._names[zones[hit]].tolist()))

        return (within(self._margins), within(self._polygons)) if len(rows) else (set(), set())

    def _end(self, key: _Key, *, lost: bool, now_s: float) -> None:
        visit = self._open.pop(key)
        if visit.number:
            duration_s = round(self._observed_s - visit.entered_s, 1)
            left = ZoneLeft(
                key.zone, visit.number, duration_s, lost, visit.phone, visit.hazard, visit.rule, visit.lead_s
            )
            self._events.add(left, now_s, visit.device)

    def _count_departed(self, present: set[int]) -> None:
        self.people.update(track_id in self._had_phone for track_id in self._seen - present)
        self._seen &= present
        self._had_phone &= present


def _credit(visit: _Visit, warning: _Warning) -> None:
    visit.phone, visit.device = True, warning.device
    if visit.rule is None:
        visit.rule, visit.lead_s = warning.rule, round(visit.entered_s - warning.at_s, 2)


def _placed(matching: Matching) -> dict[int, str]:
    """Devices by track id. In a group, the phone goes to whoever fits it best."""
    ids = matching.snapshot.tracks.id.tolist()
    return {
        ids[pair.track]: matching.devices[pair.phone]
        for pair, p_place in matching.placed()
        if p_place >= matching.min_p
    }
