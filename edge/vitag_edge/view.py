"""The `view` message: what the pole believes in one frame, for the operator's live view."""

from __future__ import annotations

import math
from collections.abc import Iterable

import numpy as np
from msgspec import Struct

from vitag_edge.association.channels import RANGE, TURN
from vitag_edge.association.matcher import Matching
from vitag_edge.protocol import AlertData, Severity
from vitag_engines.signature import Floats

CANDIDATES = 6  # for each phone, which keeps the message linear in the size of the crowd
SHOWN_FRAME = -4  # the newest frame that a phone's batches have usually reached


class PersonView(Struct):
    person: int  # the pole's own number, which outlives the tracker's ids
    track: int
    x_m: float
    y_m: float
    vx_m_s: float
    vy_m_s: float
    seen: bool
    range_m: float  # this and the turn are the X-Translator's prediction
    turn_rad_s: float


class PhoneView(Struct):
    device: str
    person: int | None  # who fits best
    p: float
    matched: bool
    range_m: float | None  # the newest in the window, less the FTM offset
    turn_rad_s: float | None
    evidence: list[tuple[int, float]]  # person and log odds, best first


class AlertView(Struct):
    device: str
    rule: str
    zone: str | None
    severity: Severity
    text: str


class View(Struct):
    t: float
    people: list[PersonView]
    phones: list[PhoneView]
    alerts: list[AlertView]


def draw_view(t: float, matching: Matching, sent: Iterable[tuple[str, AlertData]]) -> View:
    window, predicted = matching.window, matching.prediction[SHOWN_FRAME]
    place, velocity = window.place, window.velocity
    motions = np.column_stack([place.real, place.imag, velocity.real, velocity.imag]).round(2).tolist()
    predictions = predicted[:, [RANGE, TURN]].astype(float).round(2).tolist()
    people = [
        PersonView(serial, track, x, y, vx, vy, bool(unseen_s == 0), range_m, turn_rad_s)
        for serial, track, (x, y, vx, vy), unseen_s, (range_m, turn_rad_s) in zip(
            window.serials, window.tracks, motions, window.unseen_s, predictions, strict=True
        )
    ]
    pairs = {pair.phone: pair for pair in matching.pairs}
    phones = []
    for phone, device in enumerate(window.devices):
        pair, log_odds, reported = pairs.get(phone), matching.log_odds[:, phone], matching.phones.mean[:, phone]
        phones.append(
            PhoneView(
                device=device,
                person=window.serials[pair.person] if pair else None,
                p=round(pair.p, 3) if pair else 0.0,
                matched=pair is not None and pair.p >= matching.min_p,
                range_m=_newest(reported[:, RANGE]),
                turn_rad_s=_newest(reported[: SHOWN_FRAME + 1, TURN]),
                evidence=[
                    (window.serials[i], round(float(log_odds[i]), 1)) for i in np.argsort(-log_odds)[:CANDIDATES]
                ],
            )
        )
    fired = [AlertView(device, data.rule, data.zone, data.severity, data.text) for device, data in sent]
    return View(t, people, phones, fired)


def _newest(values: Floats) -> float | None:
    return next((round(value, 2) for value in reversed(values.tolist()) if math.isfinite(value)), None)
