"""The last ten frames, with every phone's stream aligned to them. This is all that the matcher sees."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from vitag_edge.phones.imu_filter import Motion
from vitag_edge.phones.phone import HISTORY_TICKS, TICK_S, Phone
from vitag_edge.site import PHONE_HEIGHT_M, AccessPoint
from vitag_edge.tracking.kalman import STATURE
from vitag_edge.tracking.tracker import People
from vitag_engines.signature import TRAIL_S, Floats, Mask

Vectors = NDArray[np.complexfloating]  # on the ground, as x + iy

TICKS_PER_S = round(1 / TICK_S)
MOTION = {name: index for index, name in enumerate(Motion._fields)}


@dataclass(frozen=True)
class Streams:
    """What M phones reported at the K frames, and a coarser trail from before. NaN is missing."""

    motion: Floats  # [K, M, the fields of Motion]
    turn_rad_s: Floats  # [K, M], over the second before, which cancels the sway of a stride
    range_m: Floats  # [K, M] as measured, in the one frame nearest to each measurement
    range_std_m: Floats
    trail_s: Vectors  # [M, TRAIL_S]: where it was in each past second, newest first, in seconds of walking from here
    trail_motion: Floats  # [M, TRAIL_S, the fields of Motion]
    trail_range_m: Floats  # [M, TRAIL_S]: the mean of each second's ranges
    trail_range_count: Floats

    def __getitem__(self, field: str) -> Floats:
        return self.motion[..., MOTION[field]]


@dataclass(frozen=True)
class Window:
    at_s: float
    step_s: float  # since the window last slid
    slid: bool  # false for the extra frames of a fast camera, which must not count as more evidence
    serials: list[int]  # of the N people
    tracks: list[int]
    camera: Floats  # [K, N, CAMERA_FEATURES]
    place: Vectors  # [N]
    velocity: Vectors
    age_s: Floats
    unseen_s: Floats
    jolt: Floats
    doubt: Floats
    renamed: Mask
    access_point: AccessPoint
    devices: list[str]  # the M phones
    phone_serials: list[int]
    streams: Streams

    @property
    def seen(self) -> Mask:
        return self.camera[..., 0] > 0


def camera_features(people: People, ap: AccessPoint) -> Floats:
    seen, fix_x, fix_y, fix_std, x, y, vx, vy = people.recent.transpose(2, 1, 0)
    range_m = np.sqrt((x - ap.x_m) ** 2 + (y - ap.y_m) ** 2 + (ap.height_m - PHONE_HEIGHT_M) ** 2)
    stray_x, stray_y = seen * (fix_x - x[-1]), seen * (fix_y - y[-1])
    features = [seen, stray_x, stray_y, vx, vy, x, y, fix_std, people.state[:, STATURE] + 0 * seen, range_m]
    return np.array(features, np.float32).transpose(1, 2, 0).copy()


def align(phones: Sequence[Phone], frames_s: Sequence[float]) -> Streams:
    newest = round(frames_s[-1] / TICK_S)
    ages = np.array([min(newest - round(at_s / TICK_S), HISTORY_TICKS - 2 * TICKS_PER_S) for at_s in frames_s])
    seconds = np.arange(TRAIL_S) * TICKS_PER_S + TICKS_PER_S // 2
    frames = len(ages)

    def recall(rings: list[Floats], ages: NDArray[np.int64], width: int) -> Floats:
        ticks = newest - ages
        slots = ticks % HISTORY_TICKS
        rows = np.array([ring.take(slots, axis=0) for ring in rings]).reshape(len(rings), len(ticks), 1 + width)
        return np.where((rows[..., 0] == ticks)[..., None], rows[..., 1:], np.nan)

    motion = recall([p.motions for p in phones], np.concatenate([ages, ages + TICKS_PER_S, seconds]), len(MOTION))
    ranges = recall([p.ranges for p in phones], np.arange(HISTORY_TICKS - TICKS_PER_S), 2)

    by_second = ranges[:, : TRAIL_S * TICKS_PER_S, 0].reshape(len(phones), TRAIL_S, TICKS_PER_S)
    known = np.isfinite(by_second)
    totals_m, counts = np.where(known, by_second, 0).sum(axis=2), known.sum(axis=2)
    past, yaw = motion[:, 2 * frames :], motion[..., MOTION["yaw_rad"]]
    here = np.array([phone.walked_s(frames_s[-1]) for phone in phones], complex)
    return Streams(
        motion=motion[:, :frames].transpose(1, 0, 2).astype(np.float32),
        turn_rad_s=(yaw[:, :frames] - yaw[:, frames : 2 * frames]).T.astype(np.float32),
        range_m=ranges[:, ages, 0].T.astype(np.float32),
        range_std_m=ranges[:, ages, 1].T.astype(np.float32),
        trail_s=(past[..., MOTION["walked_x_s"]] + 1j * past[..., MOTION["walked_y_s"]] - here[:, None]).astype("c8"),
        trail_motion=past.astype(np.float32),
        trail_range_m=(totals_m / np.where(counts, counts, np.nan)).astype(np.float32),
        trail_range_count=counts.astype(np.float32),
    )
