"""When each kind of rule holds for a phone. A rule fires once for each episode, such as one visit to a zone."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import shapely

from vitag_edge.phones.phone import WAIT_S
from vitag_edge.protocol import hash_device
from vitag_edge.site import AnyRule, Approach, Cross, Dwell, Enter, Exposure, Site, ZoneRule
from vitag_edge.tracking.camera import Vectors
from vitag_edge.tracking.scene import Snapshot
from vitag_engines.signature import Floats, Mask

HYSTERESIS_M = 0.5  # a visit lasts until its person is this far out; a position at 10 m is good to about 0.2 m
LINE_MARGIN_M = 0.25  # a person is on one side of a line only when this far from it
UNPLACED_FOR_S = 10.0  # an episode outlasts a lost match by this long
IN_SIGHT_S = 0.25  # a hidden person's predicted position is good enough to act on for this long
COURSE_HOLDS_S = 1.0  # and their course for this long
EARLIER_SLOT = -4  # the velocity of 0.3 s ago must lead into the zone too, so that one noisy frame warns nobody
WALKING_M_S = 1.3  # the speed of someone who is just setting off
TURNING_AWAY_M_S = 0.25  # whoever drifts from the zone faster is not waiting at it
FIRST_STEP_S = 1.0  # for so long after it, a phone is setting off
STILL_S = 1.0  # with no step for this long, it is the pole that sways and not the person who moves
SLOWEST_APPROACH_M_S = 0.4  # any slower, and the course is mostly noise
CROSSING_NEWS_S = 1.5  # a crossing is not worth an alert any later


class TrackMotion(NamedTuple):
    position: Vectors
    velocity: Vectors
    earlier_velocity: Vectors
    standing: Mask


def present_motion(snapshot: Snapshot) -> TrackMotion:
    """Where everyone has got to by the time that their frame arrives."""
    tracks = snapshot.tracks
    position = tracks.position + tracks.velocity * (snapshot.arrived_s - snapshot.exposed_s)
    return TrackMotion(position, tracks.velocity, tracks.window["velocity"][:, EARLIER_SLOT], tracks.standing)


class Placement(NamedTuple):
    """Where a phone is, with confidence."""

    track_id: int
    position: complex
    p: float
    row: int  # in this frame's TrackMotion
    unseen_s: float  # a hidden person's episodes carry on, but they are alerted to little that is new
    still_s: float  # for how long the phone has felt no step
    setting_off: bool  # it has just felt the first after a wait


Placements = Mapping[str, Placement]


@dataclass
class Episode:
    began_s: float
    held_s: float
    alerted: bool = False
    cooldown_logged: bool = False
    silence_logged: bool = False  # by a condition or an exemption


def rules_of(site: Site) -> list[AnyRule]:
    """The site's rules, and an `enter` rule for each zone that has none and no other use."""
    used = {rule.zone for rule in site.rules if isinstance(rule, ZoneRule)} | {c.vehicle_in for c in site.conditions}
    unruled = [zone.name for zone in site.zones if zone.name not in used and not zone.announcements_only]
    return [*site.rules, *(Enter(name="enter", zone=zone, text=f"You are in {zone}.") for zone in unruled)]


def cause(rule: AnyRule) -> str:
    match rule:
        case Enter():
            return f"inside {rule.zone!r}"
        case Dwell():
            return f"inside {rule.zone!r} for {rule.after_s:g} s"
        case Approach():
            return f"about to enter {rule.zone!r}"
        case Cross():
            return "over the line"
        case Exposure():
            return f"within {rule.within_m:g} m of another phone for {rule.after_s:g} s"


def outside_by_m(zone: shapely.Polygon, placements: Placements) -> list[float]:
    positions = [(placement.position.real, placement.position.imag) for placement in placements.values()]
    return shapely.distance(zone, shapely.points(positions)).tolist() if positions else []


def clearance_m(zone: shapely.Polygon, starts: Vectors, ends: Vectors, beyond_m: Floats) -> Floats:
    """How near each straight path comes to the zone. One that clearly stays `beyond_m` away may get infinity."""
    west, south, east, north = zone.bounds
    centre, radius_m = complex(west + east, south + north) / 2, math.hypot(east - west, north - south) / 2
    near = (abs((starts + ends) / 2 - centre) < radius_m + beyond_m + abs(ends - starts) / 2).nonzero()[0]
    distances_m = np.full(len(starts), np.inf)
    if len(near):
        paths = np.stack([starts[near], ends[near]], axis=1, dtype=complex).view(float).reshape(-1, 2, 2)
        distances_m[near] = shapely.distance(zone, shapely.linestrings(paths))
    return distances_m


class RuleEvaluator:
    """Follows one rule. A subclass says, for each placed phone, whether an episode is under way."""

    wait_s = 0.0
    lapse_s = UNPLACED_FOR_S

    def __init__(self, rule: AnyRule, zone: shapely.Polygon | None) -> None:
        self.rule, self.zone = rule, zone
        self.episodes: dict[tuple[str, ...], Episode] = {}  # by the devices involved, the one to alert first
        self.exempt = frozenset(map(hash_device, rule.exempt))
        self._margin = shapely.buffer(zone, HYSTERESIS_M)
        shapely.prepare([zone, self._margin])

    def affected(self, motion: TrackMotion) -> Mask | None:
        """[N]: the people whom this rule's alert would suit. It need not matter which of them holds a phone.

        This is asked in each frame before `due`.
        """
        if self.zone is None:
            return None
        x_m, y_m = motion.position.real, motion.position.imag
        self._inside, self._near = (shapely.intersects_xy(shape, x_m, y_m) for shape in (self.zone, self._margin))
        return self._near

    def due(self, placements: Placements, now_s: float) -> Iterator[tuple[str, Episode]]:
        """The phones that this rule has yet to alert about an episode."""
        for key in [key for key, episode in self.episodes.items() if now_s - episode.held_s > self.lapse_s]:
            del self.episodes[key]
        for key, holds, lingers in self._test(placements, now_s) if placements else ():
            if holds or (lingers and key in self.episodes):
                episode = self.episodes.setdefault(key, Episode(now_s, now_s))
                episode.held_s = now_s
                ready = holds and now_s - episode.began_s >= self.wait_s and self._in_sight(placements[key[0]])
                if ready and not episode.alerted:
                    yield key[0], episode
            else:
                self.episodes.pop(key, None)

    def rearm(self) -> None:
        """The hazard is over. Whoever is still there when it returns is alerted again."""
        for episode in self.episodes.values():
            if episode.alerted:
                episode.alerted, episode.cooldown_logged, episode.silence_logged = False, False, True

    def forget(self, device: str) -> None:
        self.episodes = {key: episode for key, episode in self.episodes.items() if device not in key}

    def _in_sight(self, placement: Placement) -> bool:
        return placement.unseen_s < IN_SIGHT_S

    def _test(self, placements: Placements, now_s: float) -> Iterator[tuple[tuple[str, ...], bool, bool]]:
        """Whether the rule holds now, and whether an episode that has begun goes on."""
        for device, placement in placements.items():
            yield (device,), self._inside[placement.row], self._near[placement.row]


class DwellEvaluator(RuleEvaluator):
    def __init__(self, rule: Dwell, zone: shapely.Polygon) -> None:
        super().__init__(rule, zone)
        self.wait_s = rule.after_s


class ApproachEvaluator(RuleEvaluator):
    """Someone who walks is on course by the camera. Someone who waits within reach is by their phone's first step,
    which comes most of a second before the camera can tell."""

    rule: Approach

    def affected(self, motion: TrackMotion) -> Mask:
        position, velocity, within_s = motion.position, motion.velocity, self.rule.within_s
        reach_m = WALKING_M_S * within_s
        # Four paths for each: standing here, standing a second on, the present course and the earlier one.
        ahead, courses = position + velocity, np.concatenate([velocity, motion.earlier_velocity])
        starts = np.concatenate([position, ahead, position, position])
        ends = starts.copy()
        ends[2 * len(position) :] += courses * within_s
        beyond_m = np.full((4, len(position)), 2 * HYSTERESIS_M)
        beyond_m[:2] += reach_m * motion.standing  # only a wait counts from so far away
        misses_m = clearance_m(self.zone, starts, ends, beyond_m.ravel()).reshape(4, -1)
        self._out_m, ahead_m, self._miss_m, earlier_miss_m = misses_m
        fast = np.abs(velocity) > SLOWEST_APPROACH_M_S
        self._on_course = fast & (self._miss_m == 0) & (earlier_miss_m < HYSTERESIS_M)
        self._waiting = motion.standing & (ahead_m <= self._out_m + TURNING_AWAY_M_S) & (self._out_m < reach_m)
        return (self._miss_m < HYSTERESIS_M) | self._waiting

    def _in_sight(self, placement: Placement) -> bool:
        return placement.unseen_s < COURSE_HOLDS_S or bool(self._waiting[placement.row])

    def _test(self, placements: Placements, now_s: float) -> Iterator[tuple[tuple[str, ...], bool, bool]]:
        outs_m, misses_m = self._out_m.tolist(), self._miss_m.tolist()
        for device, placement in placements.items():
            row, still_s = placement.row, placement.still_s
            out_m, began = outs_m[row], (device,) in self.episodes
            # Someone on their way out, or first placed inside, has not approached.
            walks_in = self._on_course[row] and still_s < STILL_S and (began or out_m > HYSTERESIS_M)
            holds = out_m > 0 and (walks_in or (placement.setting_off and self._waiting[row]))
            # A wait outside ends the approach, so that setting off is a new one.
            yield (device,), holds, misses_m[row] < 2 * HYSTERESIS_M and (still_s < WAIT_S or out_m == 0)


class Passage(NamedTuple):
    track_id: int
    at: complex  # along the line from its start, and to its left
    seen_s: float
    from_left: bool
    between_ends: bool  # where it last went over
    crossed_s: float


class CrossEvaluator(RuleEvaluator):
    rule: Cross

    def __init__(self, rule: Cross) -> None:
        super().__init__(rule, None)
        self._passages: dict[str, Passage] = {}

    def forget(self, device: str) -> None:
        super().forget(device)
        self._passages.pop(device, None)

    def _test(self, placements: Placements, now_s: float) -> Iterator[tuple[tuple[str, ...], bool, bool]]:
        start, end = (complex(*point) for point in self.rule.line)
        length_m = abs(end - start)
        self._passages = {device: p for device, p in self._passages.items() if now_s - p.seen_s < CROSSING_NEWS_S}
        for device, placement in placements.items():
            at = (placement.position - start) / (end - start) * length_m
            last = self._passages.get(device)
            # A match that moves to someone else crosses nothing.
            if last is None or last.track_id != placement.track_id:
                last = Passage(placement.track_id, at, now_s, False, False, -np.inf)
            from_left, between_ends, crossed_s = last.from_left, last.between_ends, last.crossed_s
            if last.at.imag > 0 >= at.imag:
                along_m = last.at.real + (at - last.at).real * last.at.imag / (last.at.imag - at.imag)
                between_ends = 0 <= along_m <= length_m
            if at.imag < -LINE_MARGIN_M and from_left and between_ends:
                crossed_s = now_s
            if abs(at.imag) > LINE_MARGIN_M:
                from_left = at.imag > 0
            self._passages[device] = Passage(placement.track_id, at, now_s, from_left, between_ends, crossed_s)
            yield (device,), now_s - crossed_s < CROSSING_NEWS_S, False


class ExposureEvaluator(RuleEvaluator):
    rule: Exposure
    lapse_s = 2.0  # time in which either is unplaced must not pass for time together

    def __init__(self, rule: Exposure) -> None:
        super().__init__(rule, None)
        self.wait_s = rule.after_s

    def _test(self, placements: Placements, now_s: float) -> Iterator[tuple[tuple[str, ...], bool, bool]]:
        devices, positions = list(placements), np.array([placement.position for placement in placements.values()])
        beyond_m = np.abs(positions[:, None] - positions) - self.rule.within_m
        np.fill_diagonal(beyond_m, np.inf)
        near = {(devices[a], devices[b]): beyond_m[a, b] <= 0 for a, b in np.argwhere(beyond_m < HYSTERESIS_M)}
        parted = [key for key in self.episodes if key not in near and all(device in placements for device in key)]
        yield from ((key, holds, True) for key, holds in near.items())
        yield from ((key, False, False) for key in parted)


def evaluator_of(rule: AnyRule, zones: Mapping[str, shapely.Polygon]) -> RuleEvaluator:
    match rule:
        case Enter():
            return RuleEvaluator(rule, zones[rule.zone])
        case Dwell():
            return DwellEvaluator(rule, zones[rule.zone])
        case Approach():
            return ApproachEvaluator(rule, zones[rule.zone])
        case Cross():
            return CrossEvaluator(rule)
        case Exposure():
            return ExposureEvaluator(rule)
