"""What one step says about a pair of a track and a phone, for the track score. Nothing here is learned.

Beside the Bhattacharyya distances stand the pair's slow biases, which no single step shows: the misalignment of the
phone's heading, the scale of its path, its range offset and its step lag. Each is kept in running sums,

    sum ← decay · sum + increment

which decay only as new evidence comes in, and so outlast a wait at the kerb. Features are the first axis, and the
others broadcast: [N, M] on a pole, and a flat list of pairs' steps in training.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from vitag_engines.networks.layers import (
    MODAL,
    REFERENCE_AGE_S,
    Phasor,
    compress,
    dot,
    join,
    log1p,
    student,
    sum_over_modal,
)
from vitag_engines.networks.path import path_cost
from vitag_engines.signature import HISTORY_S, PHONE_CODE, QUANTITIES, STEP_BANDS, TRACK_CODE, Layout

HEADING_SPANS_S, STEP_SPANS_S, RANGE_SPANS_S = (2.0, 10.0), (1.2, 3.5, 12.0), (2.5, 12.0)
SPEED_SPAN_S, USUAL_SPEED_M_S = 2.0, 1.15
STEP_EVIDENCE_S = 0.6  # a step's spectrum overlaps those of this long before it

# A standing phone says the same thing for as long as it stands, its range error included. Weighed at every step, that
# would wear down a match made on the way to the kerb. So a pair at rest is weighed seldom, and in the end not at all.
SETTLES_IN_S, REST_STEP_S, REST_WEIGHED_FOR_S = 3.0, 2.0, 60.0
RANGE_LEAVES_AT_M, LEAVING_PER_M = 3.5, 5.0  # at rest, a range that strays further costs this much in log odds
# Range alone must not match a still phone to a still figure, so the log odds are capped until both have walked at once.
UNPROVEN_LOG_ODDS, PROOF_PER_S = -8.0, 40.0

SUMS = Layout(
    **{"heading_x": 2, "heading_y": 2, "heading_weight": 2, "speed": 1, "speed_weight": 1},
    **{"step_x": 3, "step_y": 3, "step_length": 3, "step_peak": 3},
    **{"range": 2, "range_weight": 2, "age_s": 1, "rest_s": 1, "walked_together_s": 1},
)
FEATURES = Layout(
    **{"mode_fit": 1, "modal_distance": 4, "modal_residual": 3, "tangential_residual": 1, "modal_std": 4, "mode": 1},
    **{"distance": 5, "gait_residual": 2, "turn_residual": 2, "compass_along": 1, "compass_across": 1},
    **{"heading_along": 6, "heading_across": 2, "range": 6, "path": 3, "steps": 20, "clocks": 4},
    **{"track": 18, "phone": 14},
)
MIRRORED = ("tangential_residual", "turn_residual", "compass_across", "heading_across")  # these change sign
MODAL_ROWS = slice(QUANTITIES.rows[MODAL[-1]].stop)  # they come first
LAG_SPANS = 1 + len(STEP_SPANS_S)

Recurrence = Callable[[Tensor, Tensor], Tensor]  # the sums after this step, from the decays and the increments


class PairFeatures(NamedTuple):
    features: Tensor  # none depends on the pole's step lag
    step_lags: Tensor  # [2 LAG_SPANS]: this step's phasor, and then the sums'; every x, and then every y
    awake: Tensor  # whether the score should take this step
    ceiling: Tensor  # of the log odds
    penalty: Tensor
    sums: Tensor


def cross_spectrum(track_code: Tensor, phone_code: Tensor) -> Phasor:
    """The box's step against the phone's, at the phone's cadence. Its angle is the lag."""
    box, jolt = TRACK_CODE.split(track_code)["step_spectrum"], PHONE_CODE.split(phone_code)["step_spectrum"]
    x, y = jolt.split(STEP_BANDS)
    return Phasor(dot(box, jolt), dot(box, torch.cat([-y, x])))


def pair_features(
    track_code: Tensor, phone_code: Tensor, comparison: Tensor, dt: Tensor, recur: Recurrence
) -> PairFeatures:
    track, phone = TRACK_CODE.split(track_code), PHONE_CODE.split(phone_code)
    motion = {name: rows[:1] for name, rows in QUANTITIES.split(track["mean"]).items()}
    course = Phasor(*track["course"].split(1))
    heading = course.against(Phasor(*phone["heading"].split(1))) * phone["walking"]
    together = course.length() * phone["walking"]
    step = cross_spectrum(track_code, phone_code)
    peak = track["step_peak"] * phone["walking"]
    range_m, range_age_s, range_weight = phone["latest_range"].split(1)
    range_m = range_m - motion["range_m"] + motion["radial_m_s"] * (range_age_s - REFERENCE_AGE_S)
    range_weight = range_weight.clamp(max=1) + 0 * together
    moving = (torch.maximum(track["moving"], phone["walking"]) > 0.5).float()

    def pull(spans_s: tuple[float, ...]) -> Tensor:
        return torch.cat([dt / span_s + 0 * together for span_s in spans_s])

    by_heading, by_speed, by_range = pull(HEADING_SPANS_S), pull((SPEED_SPAN_S,)), pull(RANGE_SPANS_S)
    by_range = torch.cat([by_range[:1], by_range[1:] * moving]) * range_weight
    heading_decay, speed_decay = 1 - by_heading * together, 1 - by_speed * together
    step_decay, by_step = 1 - pull(STEP_SPANS_S) * phone["walking"], pull((STEP_EVIDENCE_S,) * len(STEP_SPANS_S))
    ones = 1 + 0 * together
    terms = {
        "heading_x": (heading_decay, by_heading * heading.x),
        "heading_y": (heading_decay, by_heading * heading.y),
        "heading_weight": (heading_decay, by_heading * together),
        "speed": (speed_decay, by_speed * together * motion["speed_m_s"]),
        "speed_weight": (speed_decay, by_speed * together),
        "step_x": (step_decay, by_step * step.x),
        "step_y": (step_decay, by_step * step.y),
        "step_length": (step_decay, by_step * step.length()),
        "step_peak": (step_decay, by_step * peak),
        "range": (1 - by_range, by_range * range_m.clamp(-10, 10)),
        "range_weight": (1 - by_range, by_range),
        "age_s": (1 - ones * dt / 600, ones * dt),
        "rest_s": (1 - moving, (1 - moving) * dt),
        "walked_together_s": (1 - together * dt / 600, together * dt),
    }
    all_sums = recur(*(join(SUMS, {name: term[side] for name, term in terms.items()}) for side in (0, 1)))
    sums = SUMS.split(all_sums)

    lags = Phasor(torch.cat([step.x, sums["step_x"]]), torch.cat([step.y, sums["step_y"]]))
    offsets_m, rest_s = sums["range"] / (sums["range_weight"] + 0.1), sums["rest_s"]
    parts = {
        **_distances(track, phone, comparison),
        **_heading(heading, together, sums),
        "path": _path(track, phone, sums),
        "steps": _steps(lags, peak, sums),
        "range": torch.cat(
            [
                *(compress(range_m) * range_weight, range_m.tanh() * range_weight, range_weight, compress(offsets_m)),
                log1p((range_m - offsets_m[1:]).abs()) * range_weight,
            ]
        ),
        "clocks": torch.cat(
            [
                (-sums["age_s"]).exp(),
                log1p(sums["walked_together_s"].clamp(max=40)) / 2,
                log1p(rest_s.clamp(max=60)) / 2,
                5 * ones * dt - 1,
            ]
        ),
        "track": track["context"] * ones,
        "phone": phone["context"] * ones,
    }
    due = (rest_s / REST_STEP_S).floor() > ((rest_s - dt) / REST_STEP_S).floor()
    awake = (phone["heard"] > 0) & ((rest_s < SETTLES_IN_S) | (due & (rest_s < REST_WEIGHED_FOR_S)))
    strayed_m = (offsets_m[:1] - offsets_m[1:]).abs() * (1 - moving)
    return PairFeatures(
        features=join(FEATURES, parts),
        step_lags=torch.cat([lags.x, lags.y]),
        awake=awake,
        ceiling=UNPROVEN_LOG_ODDS + PROOF_PER_S * sums["walked_together_s"],
        penalty=LEAVING_PER_M * (strayed_m - RANGE_LEAVES_AT_M).relu(),
        sums=all_sums,
    )


def negative_log_likelihoods(
    track: dict[str, Tensor], phone: dict[str, Tensor], comparison: Tensor, rows: slice = slice(None)
) -> Tensor:
    """The negative log-likelihood of each quantity in `rows`, by its distance, but with Student's tails."""
    distance, residual = (each[rows] for each in comparison.split(QUANTITIES.size))
    squared = residual * residual
    return distance - squared / 2 + student(squared) + (track["std"][rows].log() + phone["std"][rows].log()) / 2


def _distances(track: dict[str, Tensor], phone: dict[str, Tensor], comparison: Tensor) -> dict[str, Tensor]:
    """The phone's modes are described by as much as each explains this track."""
    distance, residual = comparison.split(QUANTITIES.size)
    fits = phone["mode_log_weight"] - sum_over_modal(negative_log_likelihoods(track, phone, comparison, MODAL_ROWS))
    best = fits.amax(0, keepdim=True)
    shares = (fits - best).exp()  # a softmax, spelt out: ONNX Runtime's own is slow along the first axis
    total = shares.sum(0, keepdim=True)
    shares = shares / total

    def by_share(rows: Tensor, names: tuple[str, ...] = MODAL) -> Tensor:
        return torch.cat([(rows[QUANTITIES.rows[name]] * shares).sum(0, keepdim=True) for name in names])

    distances, residuals = QUANTITIES.split(distance.relu()), QUANTITIES.split(residual)
    courses = (QUANTITIES.split(side["mean"]) for side in (track, phone))
    seen, inferred = (Phasor(means["course_x"], means["course_y"]) for means in courses)
    compass = seen.against(inferred)
    singles = [distances["course_x"] + distances["course_y"]]
    singles += [distances[name] for name in ("turn_1s_rad", "turn_3s_rad", "cadence_hz", "step_energy")]
    return {
        "mode_fit": compress((best + total.log()) / 2),
        "modal_distance": log1p(by_share(distance).relu()),
        "modal_residual": compress(by_share(residual, ("range_m", "radial_m_s", "speed_m_s"))),
        "tangential_residual": compress(by_share(residual, ("tangential_m_s",))),
        "modal_std": by_share(phone["std"].log()) / 2 + 0.5,
        "mode": (shares * phone["mode_log_weight"].exp()).sum(0, keepdim=True) * 2,
        "distance": log1p(torch.cat(singles)),
        "gait_residual": compress(torch.cat([residuals["cadence_hz"], residuals["step_energy"]])),
        "turn_residual": compress(torch.cat([residuals["turn_1s_rad"], residuals["turn_3s_rad"]])),
        "compass_along": compass.x,
        "compass_across": compass.y,
    }


def _heading(heading: Phasor, weight: Tensor, sums: dict[str, Tensor]) -> dict[str, Tensor]:
    """However a phone is carried, its heading keeps a steady angle to its owner's course."""
    usual = Phasor(sums["heading_x"], sums["heading_y"])
    off, unsteady = heading.against(usual.unit()), 1 - usual.length() / (sums["heading_weight"] + 1e-4)
    along = [2 * ((weight - off.x).relu() + 1e-6).sqrt(), 4 * (unsteady.relu() + 1e-6).sqrt(), sums["heading_weight"]]
    return {"heading_along": torch.cat(along), "heading_across": compress(6 * off.y)}


def _path(track: dict[str, Tensor], phone: dict[str, Tensor], sums: dict[str, Tensor]) -> Tensor:
    speed_m_s = (sums["speed"] + 0.1 * USUAL_SPEED_M_S) / (sums["speed_weight"] + 0.1)
    scale = Phasor(sums["heading_x"], sums["heading_y"]).sum(0).unit() * speed_m_s
    position, path_s = Phasor(*track["position_m"].split(1)), Phasor(*phone["path_s"].split(HISTORY_S))
    rise_m, offset_std_m = phone["geometry"].split(1)
    costs, bias_m = path_cost(
        position, scale, path_s, phone["path_range_m"], phone["path_weight"], rise_m, offset_std_m
    )
    return torch.cat([compress(costs - phone["path_baseline"]) / 2, bias_m])


def _steps(lags: Phasor, peak: Tensor, sums: dict[str, Tensor]) -> Tensor:
    """How strong the step is, how much of the box's rhythm is at this cadence, and whether the lag keeps still."""
    lengths = lags.length()
    drift = lags[:-1].unit(0.3).against(lags[1:].unit(0.3))
    return torch.cat(
        [
            log1p(lengths),
            2 * lengths / (torch.cat([peak, sums["step_peak"]]) + 0.3),
            2 * (1 - lengths[1:] / (sums["step_length"] + 1e-3)).clamp(min=1e-6).sqrt(),
            log1p((sums["step_peak"] - lengths[1:]).relu()),
            drift.x,
            2 * drift.y,
        ]
    )
