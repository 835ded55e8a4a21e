"""Tests a pair against the phone's past, which reaches back to before its owner came into view.

A phone's steps and turns give the shape of its path. Pinned to a person's place and course, that shape
must also explain the ranges measured along it. This tells a phone behind the pole from one in front.
"""

from __future__ import annotations

import numpy as np

from vitag_edge.association.window import Vectors
from vitag_engines.signature import TRAIL_S, Floats

_AGES_S = np.arange(TRAIL_S, dtype=np.float32) + 0.5
_SPREAD_M = 0.7 + 0.06 * _AGES_S  # dead reckoning drifts
_SPANS = np.stack([np.exp(-_AGES_S / 4), np.exp(-_AGES_S / 25)], axis=1)  # the recent past, and all of it
# What else could have made the same ranges: any direction of walking relative to the AP, at any of these speeds.
_PACES = np.outer([0.75, 1.05, 1.45], np.exp(2j * np.pi * np.arange(16) / 16)).ravel().astype(np.complex64)


def misfit(place: Vectors, pace: Vectors, trail_s: Vectors, ranges_m: Floats, rise_m: float) -> tuple[Floats, Floats]:
    """How badly each of H hypotheses about M phones fits, [H, M, 2 spans], and its bias in metres, [H, M].

    `place` is where the phone would now be, from the AP. `pace` turns seconds of its trail into metres on the ground.
    """
    known = np.isfinite(ranges_m) & np.isfinite(trail_s)
    weight = known / _SPREAD_M
    past = place[..., None] + pace[..., None] * np.where(known, trail_s, 0)
    residual = np.where(known, ranges_m, 0) - np.sqrt(past.real**2 + past.imag**2 + np.float32(rise_m**2))
    # A phone's own offset shifts every range alike. One reflection must not.
    bias_m = np.einsum("hms,ms->hm", residual.clip(-2.5, 2.5), weight**2) / ((weight**2).sum(axis=1) + 2)
    residual -= bias_m[..., None]
    residual *= weight
    residual *= residual
    return np.log1p(residual / 2) @ _SPANS, bias_m


def best_misfit(trail_s: Vectors, ranges_m: Floats, rise_m: float) -> Floats:
    """[M, 2 spans]: what the phone's past makes of itself, with no person to pin it to."""
    recent = ranges_m[:, :2]
    known = np.isfinite(recent)
    range_m = np.where(known, recent, 0).sum(axis=1) / np.maximum(known.sum(axis=1, dtype=np.float32), 1)
    place = np.sqrt(np.maximum(range_m**2 - np.float32(rise_m**2), 1))
    cost = misfit(place[None], _PACES[:, None], trail_s, ranges_m, rise_m)[0]
    least = cost.min(axis=0)
    return least - np.log(np.exp(least - cost).mean(axis=0))
