"""Follows people on the ground, each with a Kalman filter.

The tracker's ids are taken as strong hints and no more, because it breaks, swaps and reuses them.
A person keeps their identity through a new id or a swap, and an id that jumps inherits nothing.
"""

from __future__ import annotations

from dataclasses import dataclass, fields

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment

from vitag_edge.limits import MAX_PEOPLE
from vitag_edge.sensing.ground import DEPTH_RANGE_M, USUAL_STATURE_M, Sightings, stereo_std_m
from vitag_engines.backend import WINDOW_FRAMES, Floats, Mask

AGILITY_M2_S3 = 0.5  # spectral density of a walker's acceleration
STANDING_M_S = 0.35
LOST_AFTER_S = 3.0  # unseen with nobody in the way, or while walking
HIDDEN_FOR_S = 70.0  # standing behind someone else, as at a kerb

# Costs of explaining a sighting, as negative log-likelihoods.
NEW_PERSON = 13.0
NEW_ID = 7.0  # for a person whose own id has gone
SWAPPED_ID = 8.0  # for an id that was someone else's
FALSE_DEPTH = 2.5

Indices = NDArray[np.int64]

# Blocks of a 4 by 4 matrix over x, y, vx and vy.
_PLACE, _SPEED, _DRIFT = np.diag([1.0, 1, 0, 0]), np.diag([0.0, 0, 1, 1]), np.eye(4, k=2)
_IDENTITY, _CROSS = _PLACE + _SPEED, _DRIFT + _DRIFT.T


@dataclass
class People:
    """A table with a row for each person, hidden ones included."""

    serial: Indices
    track: Indices  # the tracker's latest id for them
    state: Floats  # x, y, vx, vy
    covariance: Floats
    stature_m: Floats
    stature_count: Floats
    age_s: Floats
    unseen_s: Floats
    missing_s: Floats  # unseen and not accounted for
    jolt: Floats  # how far the latest fix was from the prediction, in standard deviations
    doubt: Floats  # 0 to 1: how nearly as well someone else would explain the latest fix
    renamed: Mask  # the latest fix came under another id
    recent: Floats  # [N, K, 8]: seen, the fix's x, y and spread, and the state

    def __getitem__(self, rows: Mask | Indices) -> People:
        return People(*(getattr(self, column.name)[rows] for column in fields(self)))

    def __add__(self, other: People) -> People:
        return People(*(np.concatenate([getattr(self, c.name), getattr(other, c.name)]) for c in fields(self)))

    def __len__(self) -> int:
        return len(self.serial)


class PeopleTracker:
    def __init__(self) -> None:
        self.people = _newcomers(np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros((0, 2)))
        self._born = 0

    def update(self, sightings: Sightings, dt: float, slide: bool) -> People:
        """Take a frame. With `slide` it gets a slot of its own in the window, and else replaces the newest."""
        people = self._drop_lost(dt)
        _predict(people, dt)
        rows, columns = _associate(people, sightings)
        if len(columns) < len(sightings.tracks):
            new = np.setdiff1d(np.arange(len(sightings.tracks)), columns)
            depth_m = np.where(sightings.credible, sightings.depth_m, USUAL_STATURE_M / sightings.stature_per_depth)
            places = (sightings.ray * np.clip(depth_m, *DEPTH_RANGE_M)[:, None])[new]
            rows, columns = np.append(rows, len(people) + np.arange(len(new))), np.append(columns, new)
            people += _newcomers(self._born + np.arange(len(new)), sightings.tracks[new], places)
            self._born += len(new)
        if slide:
            people.recent[:, :-1] = people.recent[:, 1:]
        people.recent[:, -1, :4] = 0
        _correct(people, rows, Sightings._make(column[columns] for column in sightings))
        people.recent[:, -1, 4:] = people.state
        if len(people) > MAX_PEOPLE:
            people = people[np.sort(np.argsort(people.unseen_s, kind="stable")[:MAX_PEOPLE])]
        self.people = people
        return people

    def _drop_lost(self, dt: float) -> People:
        people = self.people
        seen = people.unseen_s == 0
        waiting = np.zeros(len(people), bool)
        if not seen.all():
            place = people.state[:, 0] + 1j * people.state[:, 1]
            # Each seen person's place, along and across the line of sight to each person.
            between = place[seen] * np.exp(-1j * np.angle(place))[:, None]
            covered = ((np.abs(between.imag) < 0.6) & (between.real < np.abs(place)[:, None] + 0.5)).any(axis=1)
            waiting = covered & _standing(people)
        people.missing_s = np.where(waiting, min(dt, LOST_AFTER_S), people.missing_s + dt)
        people.unseen_s += dt
        people.age_s += dt
        keep = (people.missing_s < LOST_AFTER_S) & (people.unseen_s < HIDDEN_FOR_S)
        return people if keep.all() else people[keep]


def _standing(people: People) -> Mask:
    return (np.hypot(*people.recent[:, :, 6:].sum(axis=1).T / WINDOW_FRAMES) < STANDING_M_S) & (
        people.age_s - people.unseen_s > 2
    )


def _newcomers(serials: Indices, tracks: Indices, places: Floats) -> People:
    count = len(serials)
    state = np.hstack([places, np.zeros((count, 2))])
    recent = np.zeros((count, WINDOW_FRAMES, 8))
    recent[:, :, 4:] = state[:, None]
    age_s, unseen_s, missing_s, jolt, doubt, stature_count = np.zeros((6, count))
    covariance = np.tile(np.diag([25.0, 25.0, 0.8, 0.8]), (count, 1, 1))
    stature_m, renamed = np.full(count, USUAL_STATURE_M), np.zeros(count, bool)
    return People(
        serials, tracks, state, covariance, stature_m, stature_count,
        age_s, unseen_s, missing_s, jolt, doubt, renamed, recent,
    )  # fmt: skip


def _predict(people: People, dt: float) -> None:
    motion = _IDENTITY + dt * _DRIFT
    noise = AGILITY_M2_S3 * (dt**3 / 3 * _PLACE + dt * _SPEED + dt**2 / 2 * _CROSS)
    state, covariance = people.state @ motion.T, motion @ people.covariance @ motion.T + noise
    if (hidden := people.unseen_s > 0.7).any():
        # Someone who vanished while standing is looked for where they stood.
        still = hidden & _standing(people)
        state[still], covariance[still] = people.state[still] * [1, 1, 0, 0], people.covariance[still]
    people.state, people.covariance = state, covariance


def _fix_covariance(ray: Floats, depth_m: Floats, std_m: Floats) -> tuple[Floats, Floats, Floats]:
    """xx, xy and yy: uncertain along the ray, and only slightly across it."""
    across, along = (0.05 + 0.005 * depth_m) ** 2, std_m**2
    x, y = ray[..., 0], ray[..., 1]
    return across + along * x * x, along * x * y, across + along * y * y


def _surprise(state: Floats, covariance: Floats, ray: Floats, depth_m: Floats, std_m: Floats) -> tuple[Floats, Floats]:
    """Half the squared Mahalanobis distance from a prediction to a fix, and the log of the area that they span."""
    xx, xy, yy = _fix_covariance(ray, depth_m, std_m)
    xx, xy, yy = xx + covariance[..., 0, 0], xy + covariance[..., 0, 1], yy + covariance[..., 1, 1]
    dx, dy = ray[..., 0] * depth_m - state[..., 0], ray[..., 1] * depth_m - state[..., 1]
    determinant = xx * yy - xy * xy
    return (yy * dx * dx - 2 * xy * dx * dy + xx * dy * dy) / (2 * determinant), np.log(determinant / 1e-3) / 2


def _by_stature(stature_m: Floats, sightings: Sightings) -> tuple[Floats, Floats]:
    """The depth at which each box is as tall as its person, and the spread of that."""
    depth_m = np.minimum(stature_m / sightings.stature_per_depth, DEPTH_RANGE_M[1])
    return depth_m, depth_m * sightings.stature_noise


def _associate(people: People, sightings: Sightings) -> tuple[Indices, Indices]:
    state, covariance = people.state[:, None], people.covariance[:, None]
    by_stereo = sum(_surprise(state, covariance, sightings.ray, sightings.depth_m, stereo_std_m(sightings.depth_m)))
    by_stature = sum(_surprise(state, covariance, sightings.ray, *_by_stature(people.stature_m[:, None], sightings)))
    cost = np.fmin(by_stereo + FALSE_DEPTH * ~sightings.credible, by_stature + FALSE_DEPTH * sightings.credible)

    same = people.track[:, None] == sightings.tracks
    taken = same.any(axis=0) | same.any(axis=1)[:, None]
    cost += np.where(same, 0, np.where(taken, SWAPPED_ID, NEW_ID))
    cost = np.minimum(cost, NEW_PERSON + 4 * same)
    gain = NEW_PERSON + 4 * same - cost
    rows, columns = linear_sum_assignment(gain, maximize=True)
    accepted = gain[rows, columns] > 0
    rows, columns = rows[accepted], columns[accepted]

    rivals = cost.copy()
    rivals[rows, columns] = NEW_PERSON + 4
    rival = np.minimum(rivals[rows].min(axis=1, initial=np.inf), rivals[:, columns].min(axis=0, initial=np.inf))
    people.doubt = np.zeros(len(people))
    people.doubt[rows] = (1 - (rival - cost[rows, columns]) / SWAPPED_ID).clip(0, 1)
    return rows, columns


def _correct(people: People, rows: Indices, sightings: Sightings) -> None:
    state, covariance, ray = people.state[rows], people.covariance[rows], sightings.ray
    stereo_m, stereo_std = sightings.depth_m, stereo_std_m(sightings.depth_m)
    stature_m, stature_std = _by_stature(people.stature_m[rows], sightings)

    # The two depths are averaged where they agree. Where not, the one nearer the prediction wins.
    agree = sightings.credible & (np.abs(stereo_m - stature_m) < 2.2 * np.hypot(stereo_std, stature_std))
    depths_m, stds_m = np.array([stereo_m, stature_m]), np.array([stereo_std, stature_std])
    stereo_surprise, stature_surprise = _surprise(state, covariance, ray, depths_m, stds_m)[0]
    use_stereo = agree | (stereo_surprise < np.minimum(stature_surprise, 4) + 0.5 * sightings.credible)
    stereo_weight = np.where(use_stereo, stereo_std**-2.0, 0)
    stature_weight = np.where(agree | ~use_stereo, stature_std**-2.0, 0)
    depth_m = (np.where(use_stereo, stereo_m * stereo_weight, 0) + stature_m * stature_weight) / (
        stereo_weight + stature_weight
    )
    std_m = (stereo_weight + stature_weight) ** -0.5
    # Behind someone else both may be wrong, if the box holds only what shows. The prediction then counts for more.
    std_m *= np.where(agree, 1, np.sqrt(1 + 2 * np.where(use_stereo, stereo_surprise, stature_surprise)))

    xx, xy, yy = _fix_covariance(ray, depth_m, std_m)
    inverse = np.linalg.inv(covariance[:, :2, :2] + np.array([xx, xy, xy, yy]).T.reshape(-1, 2, 2))
    fix = ray * depth_m[:, None]
    innovation = (fix - state[:, :2])[:, :, None]
    gain = covariance[:, :, :2] @ inverse
    people.state[rows] = state + (gain @ innovation)[:, :, 0]
    people.covariance[rows] = covariance - gain @ covariance[:, :2]
    people.jolt = np.zeros(len(people))
    people.jolt[rows] = np.sqrt(np.abs(innovation.transpose(0, 2, 1) @ inverse @ innovation))[:, 0, 0]
    people.recent[rows, -1, :4] = np.array([np.ones(len(rows)), *fix.T, std_m]).T

    whole = sightings.credible & (sightings.stature_noise < 0.5)
    measured_m, learning = (stereo_m * sightings.stature_per_depth)[whole].clip(0.7, 2.3), rows[whole]
    people.stature_count[learning] = np.minimum(people.stature_count[learning] + 1, 40)
    people.stature_m[learning] += (measured_m - people.stature_m[learning]) / (people.stature_count[learning] + 0.3)

    people.renamed = np.zeros(len(people), bool)
    people.renamed[rows] = people.track[rows] != sightings.tracks
    # An id has one owner: whoever held it before is now nameless.
    people.track = np.where((people.track[:, None] == sightings.tracks).any(axis=1), -1, people.track)
    people.track[rows] = sightings.tracks
    people.unseen_s[rows] = people.missing_s[rows] = 0
