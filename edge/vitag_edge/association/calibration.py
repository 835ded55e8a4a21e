"""Learns the pole's FTM offset and compass heading from its own confident matches, and notices when they drift.

Each phone has one vote on each, however long it stays, and the estimate is a median. A phone with a bad
compass, or one that lies, is outvoted. Saved votes carry no ids.
"""

from __future__ import annotations

import cmath
import math
import zlib
from collections import deque
from dataclasses import dataclass
from statistics import median
from typing import Annotated, Literal

from msgspec import Meta, Struct

from vitag_edge.association.assignment import Pair
from vitag_edge.association.channels import RANGE, compass_course, predicted_course
from vitag_edge.association.window import Window
from vitag_edge.site import Site
from vitag_engines.signature import Floats

SURE = 0.97
SETTLED_FRAME = 3  # of the window: by now even a slow batch has arrived
RANGES_FOR_A_VOTE = 15
COURSE_FOR_A_VOTE = 10.0  # frames' worth at full confidence
QUORUM = 3
VOTES_KEPT = 31
OFFSET_VOTES_FOR_DRIFT, HEADING_VOTES_FOR_DRIFT = 7, 15  # compasses disagree far more
OFFSET_DRIFT_M, HEADING_DRIFT_DEG = 1.0, 30.0
REMEMBERED_DEVICES = 1024
MARKS = 512  # so few that a mark names nobody


class Learned(Struct):
    """What a pole keeps across restarts."""

    version: Literal[1] = 1
    basis: str = ""  # the settings under which the votes were cast; they do not outlive a recalibration
    offsets_m: list[Annotated[float, Meta(ge=-2000, le=2000)]] = []
    headings_deg: list[Annotated[float, Meta(ge=-360, le=360)]] = []


@dataclass
class Ballot:
    residual_m: float = 0.0
    ranges: int = 0
    turn: complex = 0j  # from the phone's compass course to the person's
    confidence: float = 0.0


class Calibration:
    def __init__(self, site: Site, learned: Learned | None) -> None:
        self.learned = learned or Learned()
        self._ballots: dict[str, Ballot] = {}
        self._left: deque[int] = deque(maxlen=VOTES_KEPT)
        self.configure(site)

    def configure(self, site: Site) -> None:
        self._site = site
        basis = repr((site.mount.height_m, site.mount.heading_deg, site.ftm_offset_m, site.access_point))
        if basis != self.learned.basis:
            self.learned, self._ballots = Learned(basis=basis), {}
        self._count()

    def forget(self, device: str) -> None:
        """A phone must not get a new vote by leaving and returning, so its mark stays for a while."""
        if self._ballots.pop(device, None) and _mark(device) not in self._left:
            self._left.append(_mark(device))

    def learn(self, window: Window, prediction: Floats, pairs: list[Pair]) -> None:
        frame, streams = SETTLED_FRAME, window.streams
        for person, phone, p in pairs:
            if p < SURE or not window.slid or not window.camera[frame, person, 0]:
                continue
            ballot = self._ballot(window.devices[phone])
            residual_m = float(streams.range_m[frame, phone] - prediction[frame, person, RANGE])
            if ballot.ranges < RANGES_FOR_A_VOTE and math.isfinite(residual_m):
                ballot.residual_m += residual_m
                ballot.ranges += 1
                if ballot.ranges == RANGES_FOR_A_VOTE:
                    self._vote(self.learned.offsets_m, ballot.residual_m / ballot.ranges)
            if ballot.confidence < COURSE_FOR_A_VOTE:
                compass = complex(compass_course(streams, 0.0)[frame, phone])
                if abs(compass) > 0.3:  # weaker than this, a course is little better than a guess
                    turn = complex(predicted_course(prediction[frame, person])) * compass.conjugate() * abs(compass)
                    ballot.turn += turn
                    ballot.confidence += abs(turn)
                    if ballot.confidence >= COURSE_FOR_A_VOTE:
                        self._vote(self.learned.headings_deg, math.degrees(cmath.phase(ballot.turn)) % 360)

    def _ballot(self, device: str) -> Ballot:
        if device not in self._ballots:
            spent = Ballot(ranges=RANGES_FOR_A_VOTE, confidence=COURSE_FOR_A_VOTE)
            self._ballots[device] = spent if _mark(device) in self._left else Ballot()
            if len(self._ballots) > REMEMBERED_DEVICES:
                del self._ballots[next(iter(self._ballots))]
        return self._ballots[device]

    def _vote(self, votes: list[float], value: float) -> None:
        votes.append(round(value, 2))
        del votes[:-VOTES_KEPT]
        self._count()

    def _count(self) -> None:
        """Set `ftm_offset_m`, `heading_deg` and `concerns`. A configured value stands until it is seen to be wrong."""
        site, offsets_m, headings_deg = self._site, self.learned.offsets_m, self.learned.headings_deg
        self.ftm_offset_m, self.heading_deg = site.ftm_offset_m, site.mount.heading_deg
        self.concerns: list[str] = []
        if len(offsets_m) >= QUORUM:
            offset_m = median(offsets_m)
            if site.ftm_offset_m is None:
                self.ftm_offset_m = offset_m
            elif len(offsets_m) >= OFFSET_VOTES_FOR_DRIFT and abs(offset_m - site.ftm_offset_m) > OFFSET_DRIFT_M:
                self.ftm_offset_m = offset_m
                self.concerns.append(f"calibration drift: phones show an FTM offset of {offset_m:.1f} m")
        if len(headings_deg) >= QUORUM:
            heading_deg = min(headings_deg, key=lambda one: sum(_apart_deg(one, other) for other in headings_deg))
            if site.mount.heading_deg is None or site.mount.heading_is_rough:
                self.heading_deg = heading_deg
            elif len(headings_deg) >= HEADING_VOTES_FOR_DRIFT and (
                _apart_deg(heading_deg, site.mount.heading_deg) > HEADING_DRIFT_DEG
            ):
                self.heading_deg = heading_deg
                self.concerns.append(f"calibration drift: phones show a heading of {heading_deg:.0f} degrees")


def _mark(device: str) -> int:
    return zlib.crc32(device.encode()) % MARKS


def _apart_deg(a_deg: float, b_deg: float) -> float:
    return abs((a_deg - b_deg + 180) % 360 - 180)
