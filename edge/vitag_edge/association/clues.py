"""What one window says about each pair of a person and a phone: the input to the evidence network.

Beside the Bhattacharyya costs stand the things that a cost of one window cannot show: which way a residual
leans, whether the phone keeps a steady angle to the person's course, and whether its past fits. The rest says
how far to trust all that. Every clue is of order one, and none depends on an id or on the order of a list.
"""

from __future__ import annotations

import math

import numpy as np

from vitag_edge.association.channels import (
    BOUNCE,
    CADENCE,
    COURSE_X,
    COURSE_Y,
    RANGE,
    TURN,
    less_offset,
    predicted_course,
)
from vitag_edge.association.pairs import PairMemory
from vitag_edge.association.trail import best_misfit, misfit
from vitag_edge.association.translation import Translation
from vitag_edge.association.whereabouts import VIEW_CLUES, WHEREABOUTS_CLUES, view_clues, whereabouts_clues
from vitag_edge.association.window import Vectors, Window
from vitag_edge.site import PHONE_HEIGHT_M
from vitag_engines.signature import CHANNELS, TRAIL_S, WINDOW_FRAMES, Floats, Mask, Observed

COST_CLUES = ("turn_cost", "bounce_cost", "cadence_cost", "course_cost", "range_cost")
LEAN_CLUES = (
    "bounce_lean",
    "range_lean",
    "range_lean_fine",
    "imu_share",
    "range_share",
    "compass_along",
    "compass_left",
)
CARRY_CLUES = tuple(
    f"carry_{name}_{span}" for name in ("off", "left", "steady", "weight") for span in ("brief", "long")
)
TRAIL_CLUES = ("trail_brief", "trail_long", "trail_bias")
PERSON_CLUES = (
    "new",
    "young",
    "unseen",
    "long_unseen",
    "speed",
    "turning",
    "range",
    "jolt",
    "doubt",
    "renamed",
    "near",
)
PHONE_CLUES = ("bounce", "phone_turning", "handling", "screen_up", "compass", "trail_known", "trail_rough", "has_imu")
POLE_CLUES = ("offset_known", "step", "people", "phones")
SPREAD_CLUES = ("turn_spread", "bounce_spread", "cadence_spread", "course_spread", "range_spread")
# Saved models depend on this order. Those of version 1 end before the whereabouts, and those of version 2 after them.
CLUES = (
    *(COST_CLUES + LEAN_CLUES + CARRY_CLUES + TRAIL_CLUES),
    *(PERSON_CLUES + PHONE_CLUES + POLE_CLUES),
    *WHEREABOUTS_CLUES,
    *(VIEW_CLUES + SPREAD_CLUES),
    # Cadence has no lean. Real gaits vary more than simulated ones, and the network would turn down short, quick steps.
    "turn_lean_left",
)

CARRY_SPANS_S = np.array([2.0, 10.0], np.float32)
USUAL_SPEED_M_S = 1.15


class ClueFinder:
    def __init__(self) -> None:
        # Running sums: the carrying angle's phasor and its weight over each span, then walking speed and its weight.
        self._memory = PairMemory(6, np.complex64)

    def find(self, window: Window, translation: Translation) -> Floats:
        """[N, M, CLUES]"""
        phones, compass, (prediction, whereabouts, cost), ftm_offset_m = translation
        seen = window.seen.astype(np.float32)
        course = predicted_course(prediction) * seen
        carry_clues, pace = self._carry(window, course)
        trail_clues, trail_known, trail_rough = _trail(window, pace, ftm_offset_m)
        cost = cost[..., [TURN, BOUNCE, CADENCE, COURSE_X, RANGE]] + cost[..., COURSE_Y, None] * [0, 0, 0, 1, 0]
        step = min(window.step_s * 10 - 1, 4) / 2
        leans, counts = _leans(prediction, seen, phones)
        groups = (
            np.log1p(2 * cost),
            _lean_clues(leans, counts, course, phones),
            carry_clues,
            trail_clues,
            _person(window, prediction)[:, None],
            _phone(window, phones, trail_known, trail_rough),
            np.array(
                [ftm_offset_m is not None, step, *(math.log(min(max(size, 1), 24)) / 2 for size in cost.shape[:2])]
            ),
            whereabouts_clues(window, course[-1], compass, whereabouts),
            view_clues(course[-1], compass, whereabouts),
            _spreads(prediction)[:, None],
            np.arcsinh(3 * leans[..., [TURN]]),
        )
        clues, start = np.empty((*cost.shape[:2], len(CLUES)), np.float32), 0
        for group in groups:
            clues[..., start : start + group.shape[-1]] = group
            start += group.shape[-1]
        return clues

    def _carry(self, window: Window, course: Vectors) -> tuple[Floats, Vectors]:
        """However a phone is carried, its yaw keeps a steady angle to its owner's course."""
        yaw = np.exp(-1j * window.streams["yaw_rad"]) * window.streams["walking"]
        yaw[np.isnan(yaw)] = 0
        now = (course.T @ yaw / WINDOW_FRAMES)[..., None]
        weight = (np.abs(course).T @ np.abs(yaw) / WINDOW_FRAMES)[..., None]
        speed = np.abs(window.velocity).astype(np.float32)[:, None, None]

        before = self._memory.recall(window)
        off = now * np.exp(-1j * np.angle(before[..., :2])) * (before[..., :2] != 0)
        # The sums only age as new walking comes in, so that they outlast a wait at the kerb.
        pull = np.minimum(window.step_s / CARRY_SPANS_S[[0, 1, 0, 1, 0, 0]], 1)
        after = before + pull * (
            np.concatenate([now, now, weight, weight, weight * speed, weight], 2) - weight * before
        )
        self._memory.keep(window, after)

        carry, total = after[..., :2], after[..., 2:4].real
        unsteady = 1 - np.abs(carry) / (total + 1e-6)
        clues = [
            np.sqrt(np.abs(weight - off.real)),
            np.arcsinh(3 * off.imag),
            2 * np.sqrt(np.abs(unsteady * (total > 0))),
            total,
        ]
        walking_speed = (after[..., 4].real + 0.1 * USUAL_SPEED_M_S) / (after[..., 5].real + 0.1)
        return np.concatenate(clues, axis=2), walking_speed * np.exp(1j * np.angle(carry.sum(axis=2)))


def _leans(prediction: Floats, seen: Floats, phones: Observed) -> tuple[Floats, Floats]:
    """Each [N, M, C]: the mean of what a phone reported less what was predicted, and the frames that this is over."""
    valid = phones.valid.transpose(2, 0, 1).astype(np.float32)
    reported = np.where(phones.valid, phones.mean, 0).transpose(2, 0, 1)
    counts = seen.T @ valid
    expected = (prediction[..., : len(CHANNELS)].transpose(2, 1, 0) * seen.T) @ valid
    return ((seen.T @ reported - expected) / np.maximum(counts, 1)).transpose(1, 2, 0), counts.transpose(1, 2, 0)


def _lean_clues(leans: Floats, counts: Floats, course: Vectors, phones: Observed) -> Floats:
    trusted = np.where(phones.valid[..., COURSE_X], phones.mean[..., COURSE_X] - 1j * phones.mean[..., COURSE_Y], 0)
    compass = course.T @ trusted / np.maximum(counts[..., BOUNCE], 1)
    clues = [
        2 * leans[..., BOUNCE],
        np.arcsinh(leans[..., RANGE]) / 2,
        np.tanh(leans[..., RANGE]),
        counts[..., BOUNCE] / 10,
        counts[..., RANGE] / 3,
        compass.real,
        compass.imag,
    ]
    return np.array(clues).transpose(1, 2, 0)


def _spreads(prediction: Floats) -> Floats:
    """[N, SPREAD_CLUES]. A cost is high both when the two sides differ and when one is unsure; this says which."""
    spreads = prediction[..., len(CHANNELS) :].mean(axis=0)
    spreads[:, COURSE_X] += spreads[:, COURSE_Y]
    return np.log(spreads[:, [TURN, BOUNCE, CADENCE, COURSE_X, RANGE]]) + 1


def _trail(window: Window, pace: Vectors, ftm_offset_m: float | None) -> tuple[Floats, Floats, Floats]:
    ap, trail_s = window.access_point, window.streams.trail_s
    ranges_m = less_offset(window.streams.trail_range_m, ftm_offset_m)
    place, rise_m = (window.place - complex(ap.x_m, ap.y_m)).astype(np.complex64), ap.height_m - PHONE_HEIGHT_M
    cost, bias_m = misfit(place[:, None], pace, trail_s, ranges_m, rise_m)
    baseline = best_misfit(trail_s, ranges_m, rise_m)
    known = np.isfinite(ranges_m).sum(axis=1)
    clues = np.concatenate([np.arcsinh(cost - baseline) / 2, bias_m[..., None]], axis=2)
    return clues, known / TRAIL_S, baseline[:, 1] / (known + 2)


def _person(window: Window, prediction: Floats) -> Floats:
    apart_m = np.abs(window.place[:, None] - window.place)
    np.fill_diagonal(apart_m, np.inf)
    return np.array(
        [
            np.exp(-window.age_s),
            np.exp(-window.age_s / 6),
            np.minimum(window.unseen_s * 3, 1),
            np.log1p(window.unseen_s) / 2,
            np.minimum(np.abs(window.velocity), 3),
            np.abs(prediction[..., TURN].mean(axis=0)),
            np.minimum(prediction[-1, :, RANGE] / 10, 3),
            np.minimum(window.jolt / 2, 3),
            window.doubt,
            window.renamed,
            np.exp(-apart_m.min(axis=1, initial=np.inf) / 1.5),
        ]
    ).T


def _phone(window: Window, phones: Observed, trail_known: Floats, trail_rough: Floats) -> Floats:
    streams = window.streams
    heard: Mask = phones.valid[..., BOUNCE]
    compass = np.hypot(streams["east"], streams["north"]) * phones.valid[..., COURSE_X]
    columns = [streams["bounce"], streams.turn_rad_s, 3 * streams["handling"], streams["screen_up"], compass]
    means = np.nansum(np.stack(columns, axis=2), axis=0) / np.maximum(heard.sum(axis=0), 1)[:, None]
    means[:, 1] = np.abs(means[:, 1])
    return np.column_stack([np.minimum(means, 4), trail_known, 2 * trail_rough, heard.mean(axis=0)])
