"""Tracks people on the ground, through occlusion and through the detector's mistakes.

The detector's ids are taken as strong hints and no more, because it breaks, swaps and reuses them. A track outlives a
new id or a swap, and an id that jumps inherits nothing. Association is global nearest neighbour, over the gated pairs:

    cost = negative log-likelihood + a penalty if the detector's id differs
    maximise  Σ (the cost of a new track - cost)  over the assigned pairs
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment

from vitag_edge.limits import MAX_PEOPLE
from vitag_edge.tracking.camera import (
    BEARING,
    COMPONENTS,
    DEPTH,
    FEET,
    HEAD,
    CameraPose,
    Measurements,
    Vectors,
    overlaps,
)
from vitag_edge.tracking.kalman import (
    VELOCITY,
    VX,
    VY,
    Gaussian,
    Innovations,
    MeasurementPrediction,
    X,
    Y,
    equivalent_measurement,
    initiate,
    innovate,
    negative_log_likelihood,
    predict,
    predict_measurement,
    update,
)
from vitag_engines.signature import WINDOW_SLOTS, Floats, Mask

STANDING_M_S, STANDING_SLOTS = 0.3, 10  # the mean velocity over so many
SETTLED_AFTER_S = 1.5  # a new track starts at rest, which must not pass for standing
WALKING_M2_S3, STANDING_M2_S3, WAITING_UNSEEN_M2_S3 = 0.22, 0.06, 0.005  # process noise

BLINK_S = 0.5  # a detector misses anyone for this long
LOST_AFTER_S = 3.0  # unseen with nobody in the way
WALKS_HIDDEN_FOR_S, WAITS_HIDDEN_FOR_S = 7.5, 70.0  # behind someone else
HIDDEN_AT = 0.35  # of a box, occlusion
HALF_WIDTH_M = 0.25  # of a body
SHADOW_STD_M = 0.5  # of a hidden walker, across the line of sight to their occluder
FOLLOWS_OCCLUDER_S = 1.3  # the time constant with which they take on its velocity

# Costs of a measurement's hypotheses, as negative log-likelihoods.
NEW_TRACK, REUSED_ID = 13.0, 5.0  # the second is added if the id was someone's
NEW_ID = 4.0  # for a track whose own id has gone
SWAPPED_ID, SWAPPED_IN_PASSING = 7.0, 2.5  # for an id that was someone else's; detectors mix up boxes that overlap
PASSING_AT = 0.1  # of a box, occlusion
GATE = 5.0  # standard deviations of bearing, past which a measurement is not even tried
AMBIGUITY_SPAN = 8.0  # a rival hypothesis that costs this much more leaves no ambiguity

Indices = NDArray[np.int64]

# What a track remembers of each slot of time. `frames` counts those in which it was seen, and `means` are over them.
SLOT = np.dtype(
    [
        ("frames", "f8"),
        ("means", [(name, "f8") for name in ("at_s", "x_m", "y_m", "width", "top", "height", "clear")]),
        ("position", "c16"),  # filtered, like the velocity
        ("velocity", "c16"),
        ("ambiguity", "f8"),
        ("renamed", "f8"),
    ]
)


def _number_of(field: str) -> int:
    """Where a field starts among a slot's plain numbers."""
    return SLOT.fields[field][1] // np.float64().itemsize  # type: ignore[index]


SLOT_NUMBERS = SLOT.itemsize // np.float64().itemsize
FRAMES, MEANS = slice(_number_of("frames"), _number_of("means")), slice(_number_of("means"), _number_of("position"))
HELD = slice(_number_of("position"), _number_of("ambiguity"))  # through slots that have no frame


@dataclass
class Tracks:
    """A table with a row for each person, hidden ones included."""

    id: Indices  # the pole's own, never used twice
    detector_id: Indices  # the latest under which the camera reported them
    state: Floats
    covariance: Floats
    age_s: Floats
    unseen_s: Floats
    missing_s: Floats  # unseen and not accounted for
    innovation: Floats  # how far the latest measurement was from the prediction, in standard deviations
    ambiguity: Floats  # 0 to 1: how nearly as well another track would fit the latest measurement
    renamed: Mask  # the latest measurement came under another id
    slots: Floats  # [N, WINDOW_SLOTS, SLOT_NUMBERS]: `window` as plain numbers, which are far quicker to move

    def __getitem__(self, rows: Mask | Indices) -> Tracks:
        return Tracks(*(column[rows] for column in vars(self).values()))

    def __add__(self, other: Tracks) -> Tracks:
        return Tracks(*map(np.concatenate, zip(vars(self).values(), vars(other).values(), strict=True)))

    def __len__(self) -> int:
        return len(self.id)

    @property
    def window(self) -> NDArray[np.void]:
        """[N, WINDOW_SLOTS] of SLOT, oldest first."""
        return self.slots.view(SLOT)[..., 0]

    @property
    def gaussian(self) -> Gaussian:
        return Gaussian(self.state, self.covariance)

    @property
    def position(self) -> Vectors:
        return self.state[:, X] + 1j * self.state[:, Y]

    @property
    def velocity(self) -> Vectors:
        return self.state[:, VX] + 1j * self.state[:, VY]

    @property
    def standing(self) -> Mask:
        speed_m_s = np.abs(self.window["velocity"][:, -STANDING_SLOTS:].sum(axis=1)) / STANDING_SLOTS
        return (speed_m_s < STANDING_M_S) & (self.age_s > SETTLED_AFTER_S)


class Tracker:
    def __init__(self) -> None:
        self.tracks = _new_tracks(np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros((0, 2)))
        self._initiated = 0

    def update(self, measurements: Measurements, pose: CameraPose, at_s: float, dt: float, slots: int) -> Tracks:
        """Take a frame. The window moves on by `slots`; with none, the frame joins the newest slot."""
        tracks = _predict_and_delete(self.tracks, dt)
        predicted = predict_measurement(tracks.gaussian, pose)
        rows, columns, innovations = _associate(tracks, predicted, measurements)
        if len(columns) < len(measurements.detector_ids):
            new = _others(len(measurements.detector_ids), columns)
            rows, columns = np.append(rows, len(tracks) + np.arange(len(new))), np.append(columns, new)
            tracks += _new_tracks(
                self._initiated + np.arange(len(new)), measurements.detector_ids[new], measurements.position[new]
            )
            self._initiated += len(new)
            predicted = predict_measurement(tracks.gaussian, pose)
            innovations = innovate(predicted, rows, measurements.values[columns], measurements.std[columns])
        if slots:
            _slide(tracks.slots, slots)
        measurements = Measurements._make(column.take(columns, 0) for column in measurements)
        _update_seen(tracks, rows, predicted, innovations, measurements, at_s)
        if 0 < len(rows) < len(tracks):
            _update_hidden(tracks, rows, predicted, measurements, dt)
        newest = tracks.window[:, -1]
        newest["position"], newest["velocity"] = tracks.position, tracks.velocity
        newest["ambiguity"] = np.maximum(newest["ambiguity"], tracks.ambiguity)
        newest["renamed"] += tracks.renamed
        if len(tracks) > MAX_PEOPLE:
            tracks = tracks[np.sort(np.argsort(tracks.unseen_s, kind="stable")[:MAX_PEOPLE])]
        self.tracks = tracks
        return tracks

    def skim(self, detector_ids: Indices, boxes: Floats, at_s: float) -> None:
        """Add a frame's boxes [3, D] of width, top and height to the newest slot, by their ids alone."""
        tracks = self.tracks
        rows, columns = ((tracks.detector_id[:, None] == detector_ids) & (tracks.unseen_s[:, None] == 0)).nonzero()
        means = tracks.window["means"][rows, -1]
        moved_x_m, moved_y_m = tracks.state[rows, VELOCITY].T * (at_s - means["at_s"])
        _add_to_slot(
            tracks,
            rows,
            [at_s, means["x_m"] + moved_x_m, means["y_m"] + moved_y_m, *boxes[:, columns], means["clear"]],
        )


def _new_tracks(ids: Indices, detector_ids: Indices, positions: Floats) -> Tracks:
    slots = np.zeros((len(ids), WINDOW_SLOTS, SLOT_NUMBERS))
    slots.view(SLOT)["position"] = (positions @ [1, 1j])[:, None, None]
    age_s, unseen_s, missing_s, innovation, ambiguity = np.zeros((5, len(ids)))
    renamed = np.zeros(len(ids), bool)
    return Tracks(
        ids, detector_ids, *initiate(positions), age_s, unseen_s, missing_s, innovation, ambiguity, renamed, slots
    )


def _others(count: int, taken: Indices) -> Indices:
    return (np.bincount(taken, minlength=count) == 0).nonzero()[0]


def _slide(numbers: Floats, slots: int) -> None:
    slots = min(slots, WINDOW_SLOTS - 1)
    held, flat = numbers[:, -1:, HELD].copy(), numbers.reshape(-1)
    flat[: -slots * SLOT_NUMBERS] = flat[slots * SLOT_NUMBERS :]  # all rows in one move
    numbers[:, -slots:] = 0
    numbers[:, -slots:, HELD] = held


def _predict_and_delete(tracks: Tracks, dt: float) -> Tracks:
    """Move everyone on by `dt`, and drop those who are lost."""
    still_m2_s3 = np.where(tracks.unseen_s > BLINK_S, WAITING_UNSEEN_M2_S3, STANDING_M2_S3)
    tracks.state, tracks.covariance = predict(
        tracks.gaussian, dt, np.where(tracks.standing, still_m2_s3, WALKING_M2_S3)
    )
    tracks.age_s += dt
    tracks.unseen_s += dt
    tracks.missing_s += dt
    keep = (tracks.missing_s < LOST_AFTER_S) & (tracks.unseen_s < WAITS_HIDDEN_FOR_S)
    return tracks if keep.all() else tracks[keep]


def _associate(
    tracks: Tracks, predicted: MeasurementPrediction, measurements: Measurements
) -> tuple[Indices, Indices, Innovations]:
    """Only the candidates within the gate are costed."""
    innovation = measurements.values[:, BEARING] - predicted.mean[BEARING, :, None]
    variance = predicted.covariance[BEARING, BEARING, :, None] + measurements.std[:, BEARING] ** 2
    gated, width = np.flatnonzero(innovation * innovation < GATE**2 * variance), max(innovation.shape[1], 1)
    rows, columns = np.divmod(gated, width)
    innovations = innovate(predicted, rows, measurements.values.take(columns, 0), measurements.std.take(columns, 0))
    cost = negative_log_likelihood(innovations)

    same_ids, passing = tracks.detector_id[:, None] == measurements.detector_ids, measurements.occlusion > PASSING_AT
    same, held, present = same_ids[rows, columns], same_ids.any(axis=0)[columns], same_ids.any(axis=1)[rows]
    swap = np.where((same_ids & passing).any(axis=1)[rows] | passing[columns], SWAPPED_IN_PASSING, SWAPPED_ID)
    cost += np.where(held | present, swap, NEW_ID) * ~same
    rewards, costs = np.zeros(innovation.shape), np.full(innovation.shape, np.inf)
    rewards[rows, columns] = (NEW_TRACK + REUSED_ID * held - cost) * (cost < NEW_TRACK + REUSED_ID * same)
    costs[rows, columns] = cost
    rows, columns = linear_sum_assignment(rewards, maximize=True)
    accepted = rewards[rows, columns] > 0
    rows, columns = rows[accepted], columns[accepted]

    cost, costs[rows, columns] = costs[rows, columns], NEW_TRACK + REUSED_ID
    rival = np.minimum(costs.min(axis=1, initial=np.inf)[rows], costs.min(axis=0, initial=np.inf)[columns])
    tracks.ambiguity = np.zeros(len(tracks))
    tracks.ambiguity[rows] = (1 - (rival - cost) / AMBIGUITY_SPAN).clip(0, 1)
    return rows, columns, innovations.of(gated.searchsorted(rows * width + columns))


def _add_to_slot(tracks: Tracks, rows: Indices, values: list[Floats | float]) -> None:
    """Add one frame to the newest slot's means, in the order of their names."""
    newest = tracks.slots[:, -1]
    frames, means = newest[rows, FRAMES] + 1, newest[rows, MEANS]
    change = -means
    for column, value in zip(change.T, values, strict=True):
        column += value
    newest[rows, FRAMES], newest[rows, MEANS] = frames, means + change / frames


def _update_seen(
    tracks: Tracks,
    rows: Indices,
    predicted: MeasurementPrediction,
    innovations: Innovations,
    measurements: Measurements,
    at_s: float,
) -> None:
    prior = tracks.gaussian.of(rows)
    posterior = update(prior, predicted, rows, innovations)
    top, bottom = measurements.values[:, HEAD], measurements.values[:, FEET]
    box = 2 * measurements.half_width, top, bottom - top, measurements.whole * (1 - measurements.occlusion)
    _add_to_slot(tracks, rows, [at_s, *equivalent_measurement(prior, posterior).T, *box])
    tracks.state[rows], tracks.covariance[rows] = posterior
    tracks.innovation = np.zeros(len(tracks))
    tracks.innovation[rows] = np.sqrt(innovations.nis.sum(axis=0) / 2)

    tracks.renamed = np.zeros(len(tracks), bool)
    tracks.renamed[rows] = tracks.detector_id[rows] != measurements.detector_ids
    # An id has one owner: whoever held it before is now nameless.
    tracks.detector_id = np.where(
        (tracks.detector_id[:, None] == measurements.detector_ids).any(axis=1), -1, tracks.detector_id
    )
    tracks.detector_id[rows] = measurements.detector_ids
    tracks.unseen_s[rows] = tracks.missing_s[rows] = 0


def _update_hidden(
    tracks: Tracks, seen: Indices, predicted: MeasurementPrediction, measurements: Measurements, dt: float
) -> None:
    """Whoever stays hidden must be keeping to the shadow of the person in front, or they would have shown.

    To forget them would be to leave their phone to that person.
    """
    rows = _others(len(tracks), seen)
    values = predicted.mean.T[rows]
    shares = overlaps(values, HALF_WIDTH_M / values[:, DEPTH], measurements.values, measurements.half_width)
    hidden = shares.max(axis=1) > HIDDEN_AT
    if not hidden.any():
        return
    rows, front = rows[hidden], shares[hidden].argmax(axis=1)
    walking = ~tracks.standing[rows]
    tracks.missing_s[rows] = walking * (tracks.missing_s[rows] - dt * (1 - LOST_AFTER_S / WALKS_HIDDEN_FOR_S))

    long = tracks.unseen_s[rows] > BLINK_S
    rows, front, walking = rows[long], front[long], walking[long]
    if len(walkers := rows[walking]):
        shadow = np.where(np.arange(COMPONENTS) == BEARING, measurements.values[front[walking]], np.nan)
        std = np.repeat(SHADOW_STD_M / predicted.mean[DEPTH, walkers, None], 3, axis=1)
        posterior = update(tracks.gaussian.of(walkers), predicted, walkers, innovate(predicted, walkers, shadow, std))
        tracks.state[walkers], tracks.covariance[walkers] = posterior
    gain = min(dt / FOLLOWS_OCCLUDER_S, 1)
    occluder_m_s = tracks.state[seen[front], VELOCITY] * walking[:, None]
    tracks.state[rows, VELOCITY] += gain * (occluder_m_s - tracks.state[rows, VELOCITY])
    tracks.covariance[rows, VELOCITY] *= 1 - gain
    tracks.covariance[rows, :, VELOCITY] *= 1 - gain
