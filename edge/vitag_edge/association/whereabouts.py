"""The X-Translator's other path: from a phone's last 18 s to where the camera should find its owner.

A pair's memory starts when the person comes into view, but the phone has been reporting for longer. Its trail
usually fits more than one path, such as a walk past the pole on either side, so the answer is several guesses.
"""

from __future__ import annotations

import cmath
import math
from typing import NamedTuple

import numpy as np

from vitag_edge.association.channels import less_offset
from vitag_edge.association.window import Vectors, Window
from vitag_edge.phones.imu_filter import Motion
from vitag_edge.site import PHONE_HEIGHT_M
from vitag_engines.signature import GUESSES, TRAIL_FEATURES, TRAIL_S, WHEREABOUTS, Floats

WHEREABOUTS_CLUES = (
    "where_fit",
    *(f"where_{kind}_{name}" for kind in ("lean", "miss", "spread") for name in WHEREABOUTS),
    *("where_course_off", "where_course_left", "where_course_known"),
)
VIEW_CLUES = ("where_in_view_by_compass", "where_in_view_by_course")
FREEDOM = 6  # of each guess's Student distribution: one reflected range must not rule a pair out
MAX_LEAN = 1e4  # in spreads; keeps the product of four squares within float32, whatever a tracker sends
USUAL_RANGE_M, FURTHEST_M = 10.0, 100.0

_AGES_S = np.arange(TRAIL_S, dtype=np.float32)
_RECENT, _LASTING = np.exp(-_AGES_S), np.exp(-_AGES_S / 10)


class Trails(NamedTuple):
    features: Floats  # [TRAIL_S, M, TRAIL_FEATURES], oldest first
    compass: Vectors  # [M]: the course on the ground by each phone's compass, or 0 where that is unknown


def describe_trails(window: Window, ftm_offset_m: float | None, heading_deg: float | None) -> Trails:
    """Each trail is turned to face the way that its phone now does, so nothing depends on how a phone is carried."""
    streams = window.streams
    heard = np.isfinite(streams.trail_motion[..., 0])
    past = dict(zip(Motion._fields, np.where(heard, streams.trail_motion.transpose(2, 0, 1), 0), strict=True))
    yaw = np.exp(1j * past["yaw_rad"])
    now = yaw[np.arange(len(yaw)), heard.argmax(axis=1)]
    walked, facing = np.where(heard, streams.trail_s, 0) / now[:, None], past["walking"] * yaw / now[:, None]

    # With the phone's own turns taken out, all of its compass readings should agree.
    readings = (past["east"] + 1j * past["north"]) / yaw
    total = readings @ _LASTING
    usual = total / (np.abs(total) + 1e-6)
    readings *= usual.conj()[:, None]

    counts = streams.trail_range_count
    ranges_m = less_offset(streams.trail_range_m, ftm_offset_m)
    ranges_m = np.where(counts > 0, np.minimum(ranges_m, FURTHEST_M), 0)
    recent_m = ((counts * ranges_m) @ _RECENT + 1e-9 * USUAL_RANGE_M) / (counts @ _RECENT + 1e-9)

    columns = past | {
        "heard": heard,
        "walked_ahead_s": walked.real,
        "walked_left_s": walked.imag,
        "facing_ahead": facing.real,
        "facing_left": facing.imag,
        "compass_ahead": readings.real,
        "compass_left": readings.imag,
        "ranges": np.minimum(counts, 5),
        "further_m": (ranges_m - recent_m[:, None]) * (counts > 0),
        "recent_range_m": recent_m[:, None],
        "rise_m": window.access_point.height_m - PHONE_HEIGHT_M,
        "offset_known": ftm_offset_m is not None,
    }
    features = np.empty((len(TRAIL_FEATURES), *heard.shape), np.float32)
    for index, name in enumerate(TRAIL_FEATURES):
        features[index] = columns[name]
    to_ground = 0 if heading_deg is None else cmath.rect(1, math.radians(heading_deg))
    return Trails(features.T[::-1].copy(), usual * now * to_ground)


def seen_whereabouts(window: Window) -> Floats:
    """[WHEREABOUTS, N], as the camera has them."""
    ap = window.access_point
    velocity = window.velocity * np.exp(-1j * np.angle(window.place - complex(ap.x_m, ap.y_m)))
    return np.array([window.camera[-1, :, -1], velocity.real, velocity.imag, np.abs(velocity)], np.float32)


def whereabouts_clues(window: Window, course: Vectors, compass: Vectors, whereabouts: Floats) -> Floats:
    """[N, M, WHEREABOUTS_CLUES], given each person's `course` and what the X-Translator makes of the trails."""
    size = len(WHEREABOUTS)
    guesses = whereabouts[:-2].reshape(1 + 2 * size, GUESSES, 1, len(compass))
    log_chance, mean, spread = guesses[0], guesses[1 : 1 + size], guesses[1 + size :]
    lean = (seen_whereabouts(window)[:, None, :, None] - mean) / spread  # [WHEREABOUTS, GUESSES, N, M]
    lean, log_spread = lean.clip(-MAX_LEAN, MAX_LEAN), np.log(spread)
    fits = log_chance - log_spread.sum(axis=0) - (FREEDOM + 1) / 2 * np.log((1 + lean * lean / FREEDOM).prod(axis=0))

    # The rest describes each guess by as much as it explains this person.
    best = fits.max(axis=0)
    shares = np.exp(fits - best)
    total = shares.sum(axis=0)
    shares /= total
    lean, log_spread = (lean * shares).sum(axis=1), (log_spread * shares).sum(axis=1)

    expected = compass * (whereabouts[-2] + 1j * whereabouts[-1])
    agreement = course[:, None] * expected.conj()
    clues = np.empty((len(WHEREABOUTS_CLUES), *best.shape), np.float32)
    clues[0] = np.arcsinh((best + np.log(total)) / 2)
    clues[1:-3] = np.concatenate([np.arcsinh(lean), np.log1p(lean * lean), log_spread + 1]) / 2
    clues[-3], clues[-2], clues[-1] = (
        np.sqrt(2 * np.abs(np.abs(agreement) - agreement.real)),
        agreement.imag,
        abs(expected),
    )
    return clues.transpose(1, 2, 0)


def view_clues(course: Vectors, compass: Vectors, whereabouts: Floats) -> Floats:
    """[N, M, VIEW_CLUES]: how far the guesses lie ahead of the camera, by the phone's own course and by each person's.

    If all of them are in view, a person who fits must be the owner. If one is behind the pole, the owner may be there.
    """
    log_chance, _, outward, left = whereabouts[: 4 * GUESSES].reshape(4, GUESSES, len(compass))
    heading = outward + 1j * left
    bearings = heading.conj() / (np.abs(heading) + 0.1)  # from the AP, against the owner's course
    courses = np.vstack([compass * (whereabouts[-2] + 1j * whereabouts[-1]), course[:, None] + 0 * compass])
    ahead = (courses[:, None] * bearings).imag / (np.abs(courses[:, None]) + 0.1)
    in_view = (np.tanh(4 * (ahead - 0.3)) * np.exp(log_chance)).sum(axis=1) * (np.abs(courses) > 0.1)
    return np.stack(np.broadcast_arrays(in_view[:1], in_view[1:]), axis=2)
