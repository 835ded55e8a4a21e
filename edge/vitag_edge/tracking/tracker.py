"""Follows people on the ground, through occlusion and through the tracker's mistakes.

The tracker's ids are taken as strong hints and no more, because it breaks, swaps and reuses them.
A person keeps their identity through a new id or a swap, and an id that jumps inherits nothing.
"""

from __future__ import annotations

from dataclasses import dataclass, fields

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment

from vitag_edge.limits import MAX_PEOPLE
from vitag_edge.tracking.camera import BEARING, DEPTH, Sightings, Viewpoint, cover
from vitag_edge.tracking.kalman import VELOCITY, Belief, expect, explain, fix, guess, predict
from vitag_engines.signature import WINDOW_FRAMES, Floats, Mask

STANDING_M_S = 0.3
WALKING_M2_S3, STANDING_M2_S3, WAITING_UNSEEN_M2_S3 = 0.22, 0.06, 0.005  # agilities

BLINK_S = 0.5  # a detector misses anyone for this long
LOST_AFTER_S = 3.0  # unseen with nobody in the way
WALKS_HIDDEN_FOR_S, WAITS_HIDDEN_FOR_S = 7.5, 70.0  # behind someone else
HIDDEN_AT = 0.35  # of a box, covered
HALF_WIDTH_M, SHADOW_M = 0.25, 0.5
KEEPS_PACE_S = 1.3

# Costs of explaining a sighting, as negative log-likelihoods.
NEW_PERSON, REUSED_ID = 16.0, 5.0  # the second is added if the id was someone's
NEW_ID = 4.0  # for a person whose own id has gone
SWAPPED_ID, SWAPPED_IN_PASSING = 7.0, 2.5  # for an id that was someone else's; trackers mix up boxes that overlap
PASSING_AT = 0.1  # of a box, covered
GATE = 5.0  # spreads of bearing, past which a sighting is not even tried
DOUBT_SPAN = 8.0  # a rival explanation that costs this much more leaves no doubt

Indices = NDArray[np.int64]


@dataclass
class People:
    """A table with a row for each person, hidden ones included."""

    serial: Indices
    track: Indices  # the tracker's latest id for them
    state: Floats
    covariance: Floats
    age_s: Floats
    unseen_s: Floats
    missing_s: Floats  # unseen and not accounted for
    jolt: Floats  # how far the latest sighting was from the prediction, in standard deviations
    doubt: Floats  # 0 to 1: how nearly as well someone else would explain the latest sighting
    renamed: Mask  # the latest sighting came under another id
    recent: Floats  # [N, K, 8]: seen, the fix's x, y and spread, and the place and velocity

    def __getitem__(self, rows: Mask | Indices) -> People:
        return People(*(getattr(self, column.name)[rows] for column in fields(self)))

    def __add__(self, other: People) -> People:
        return People(*(np.concatenate([getattr(self, c.name), getattr(other, c.name)]) for c in fields(self)))

    def __len__(self) -> int:
        return len(self.serial)

    @property
    def belief(self) -> Belief:
        return Belief(self.state, self.covariance)

    @property
    def standing(self) -> Mask:
        speed_m_s = np.hypot(*self.recent[:, :, 6:].sum(axis=1).T) / WINDOW_FRAMES
        return (speed_m_s < STANDING_M_S) & (self.age_s > 1.5)


class PeopleTracker:
    def __init__(self) -> None:
        self.people = _newcomers(np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros((0, 2)))
        self._born = 0

    def update(self, sightings: Sightings, viewpoint: Viewpoint, dt: float, slide: bool) -> People:
        """Take a frame. With `slide` it gets a slot of its own in the window, and else replaces the newest."""
        people = _advance(self.people, dt)
        expected = expect(people.belief, viewpoint)
        rows, columns = _associate(people, expected, sightings)
        if len(columns) < len(sightings.tracks):
            new = np.delete(np.arange(len(sightings.tracks)), columns)
            rows, columns = np.append(rows, len(people) + np.arange(len(new))), np.append(columns, new)
            people += _newcomers(self._born + np.arange(len(new)), sightings.tracks[new], sightings.place[new])
            self._born += len(new)
            expected = expect(people.belief, viewpoint)
        if slide:
            people.recent[:, :-1] = people.recent[:, 1:]
        people.recent[:, -1, :4] = 0
        sightings = Sightings._make(column[columns] for column in sightings)
        _correct(people, rows, expected, sightings)
        if 0 < len(rows) < len(people):
            _account_for_unseen(people, rows, expected, sightings, dt)
        people.recent[:, -1, 4:] = people.state[:, :4]
        if len(people) > MAX_PEOPLE:
            people = people[np.sort(np.argsort(people.unseen_s, kind="stable")[:MAX_PEOPLE])]
        self.people = people
        return people


def _newcomers(serials: Indices, tracks: Indices, places: Floats) -> People:
    recent = np.zeros((len(serials), WINDOW_FRAMES, 8))
    recent[:, :, 4:6] = places[:, None]
    age_s, unseen_s, missing_s, jolt, doubt = np.zeros((5, len(serials)))
    renamed = np.zeros(len(serials), bool)
    return People(serials, tracks, *guess(places), age_s, unseen_s, missing_s, jolt, doubt, renamed, recent)


def _advance(people: People, dt: float) -> People:
    """Move everyone on by `dt`, and drop those who are lost."""
    still_m2_s3 = np.where(people.unseen_s > BLINK_S, WAITING_UNSEEN_M2_S3, STANDING_M2_S3)
    people.state, people.covariance = predict(people.belief, dt, np.where(people.standing, still_m2_s3, WALKING_M2_S3))
    people.age_s += dt
    people.unseen_s += dt
    people.missing_s += dt
    keep = (people.missing_s < LOST_AFTER_S) & (people.unseen_s < WAITS_HIDDEN_FOR_S)
    return people if keep.all() else people[keep]


def _associate(people: People, expected: Belief, sightings: Sightings) -> tuple[Indices, Indices]:
    miss = sightings.readings[:, BEARING] - expected.mean[:, BEARING, None]
    near = miss**2 < GATE**2 * (expected.covariance[:, BEARING, BEARING, None] + sightings.noise[:, BEARING] ** 2)
    rows, columns = near.nonzero()
    cost = np.full(near.shape, np.inf)
    cost[near] = explain(expected.of(rows), sightings.readings[columns], sightings.noise[columns]).cost

    same = people.track[:, None] == sightings.tracks
    passing = sightings.covered > PASSING_AT
    swap = np.where((same @ passing)[:, None] | passing, SWAPPED_IN_PASSING, SWAPPED_ID)
    cost += np.where(same, 0, np.where(same.any(axis=0) | same.any(axis=1)[:, None], swap, NEW_ID))
    gain = (NEW_PERSON + REUSED_ID * same.any(axis=0) - np.minimum(cost, 1e3)) * (cost < NEW_PERSON + REUSED_ID * same)
    rows, columns = linear_sum_assignment(gain, maximize=True)
    accepted = gain[rows, columns] > 0
    rows, columns = rows[accepted], columns[accepted]

    rivals = cost.copy()
    rivals[rows, columns] = NEW_PERSON + REUSED_ID
    rival = np.minimum(rivals[rows].min(axis=1, initial=np.inf), rivals[:, columns].min(axis=0, initial=np.inf))
    people.doubt = np.zeros(len(people))
    people.doubt[rows] = (1 - (rival - cost[rows, columns]) / DOUBT_SPAN).clip(0, 1)
    return rows, columns


def _correct(people: People, rows: Indices, expected: Belief, sightings: Sightings) -> None:
    found = explain(expected.of(rows), sightings.readings, sightings.noise)
    people.recent[rows, -1, 0], people.recent[rows, -1, 1:4] = 1, fix(people.belief.of(rows), found.belief)
    people.state[rows], people.covariance[rows] = found.belief
    people.jolt = np.zeros(len(people))
    people.jolt[rows] = found.jolt

    people.renamed = np.zeros(len(people), bool)
    people.renamed[rows] = people.track[rows] != sightings.tracks
    # An id has one owner: whoever held it before is now nameless.
    people.track = np.where((people.track[:, None] == sightings.tracks).any(axis=1), -1, people.track)
    people.track[rows] = sightings.tracks
    people.unseen_s[rows] = people.missing_s[rows] = 0


def _account_for_unseen(people: People, seen: Indices, expected: Belief, sightings: Sightings, dt: float) -> None:
    """Whoever stays hidden must be keeping to the shadow of the person in front, or they would have shown.

    To forget them would be to leave their phone to that person.
    """
    rows = np.delete(np.arange(len(people)), seen)
    readings = expected.mean[rows]
    shares = cover(readings, HALF_WIDTH_M / readings[:, DEPTH], sightings.readings, sightings.half_width)
    hidden = shares.max(axis=1) > HIDDEN_AT
    if not hidden.any():
        return
    rows, front = rows[hidden], shares[hidden].argmax(axis=1)
    walking = ~people.standing[rows]
    people.missing_s[rows] = walking * (people.missing_s[rows] - dt * (1 - LOST_AFTER_S / WALKS_HIDDEN_FOR_S))

    long = people.unseen_s[rows] > BLINK_S
    rows, front, walking = rows[long], front[long], walking[long]
    if len(walkers := rows[walking]):
        shadow = np.where(np.arange(4) == BEARING, sightings.readings[front[walking]], np.nan)
        noise = np.repeat(SHADOW_M / expected.mean[walkers, DEPTH, None], 3, axis=1)
        people.state[walkers], people.covariance[walkers] = explain(expected.of(walkers), shadow, noise).belief
    pull = min(dt / KEEPS_PACE_S, 1)
    pace_m_s = people.state[seen[front], VELOCITY] * walking[:, None]
    people.state[rows, VELOCITY] += pull * (pace_m_s - people.state[rows, VELOCITY])
    people.covariance[rows, VELOCITY] *= 1 - pull
    people.covariance[rows, :, VELOCITY] *= 1 - pull
