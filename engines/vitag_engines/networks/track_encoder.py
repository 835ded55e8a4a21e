"""The X-Translator's camera side: from a track's last 3 s to a Gaussian over each shared quantity, and its steps.

A box widens at each step, and its top edge drops a little later. With the trend of each taken out,

    U(f) = sum over slots of  taper(age) · (g_width · width + g_top · top) · exp(2πi f age)

The network learns the gains g, so that the length of U at the true cadence is the concentration of its phase.
"""

from __future__ import annotations

import math

import torch
from torch import Tensor, nn

from vitag_engines.networks.layers import (
    BANDS_HZ,
    CADENCE_SPAN_S,
    PHASE_SPAN_S,
    POOLED_SLOTS,
    REFERENCE_AGE_S,
    Phasor,
    columns,
    compress,
    for_each_mode,
    fourier_basis,
    join,
    log1p,
    perceptron,
    pooled,
    spectra,
    split_columns,
    std_from,
    weighted_mean,
)
from vitag_engines.signature import (
    QUANTITIES,
    SLOT_S,
    STEP_BANDS,
    TRACK_CODE,
    WINDOW_SLOTS,
    Layout,
    TrackNow,
    TrackSlot,
)

WIDTH = 96
HEAD_LAG_RAD = math.radians(20)  # from the widest box to the lowest head, in real detections
WIDTH_LIMIT, TOP_LIMIT = 0.2, 0.06  # of the box's height; more than this is an occlusion, and no step
TREND_S = 0.3  # the standard deviation of the smoother that finds the trend
STANDING_M_S = 0.3

HEAD = Layout(range=1, velocity=2, turns=2, cadence=1, step_energy=1, gains=2, std=len(QUANTITIES.rows))
_APART_S = SLOT_S * (torch.arange(WINDOW_SLOTS)[:, None] - torch.arange(WINDOW_SLOTS))
_SMOOTHER = (-((_APART_S / TREND_S) ** 2) / 2).exp()


def motion_quantities(position: Phasor, velocity: Phasor, rise_m: Tensor) -> dict[str, Tensor]:
    """The shared quantities that follow from a position, taken from the AP, and a velocity."""
    polar, course = velocity.against(position.unit()), velocity.unit(STANDING_M_S)
    return {
        "range_m": Phasor(position.length(), rise_m).length(),
        "radial_m_s": polar.x,
        "tangential_m_s": polar.y,
        "speed_m_s": velocity.length(0.01),
        "course_x": course.x,
        "course_y": course.y,
    }


class TrackEncoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = perceptron(7 * POOLED_SLOTS + 3 * STEP_BANDS + 16, WIDTH, WIDTH, HEAD.size)

    def forward(self, track_slots: Tensor, track_now: Tensor) -> Tensor:
        slots, now = TrackSlot(*columns(track_slots)), TrackNow(*columns(track_now))
        position, velocities = Phasor(now.x_m, now.y_m), Phasor(slots.vx_m_s, slots.vy_m_s)
        velocity = velocities[:, -1:]
        ahead = Phasor(velocity.x + 1e-3, velocity.y).unit()
        *widths, width_rms = _step_signals(slots, slots.width, WIDTH_LIMIT)
        *tops, top_rms = _step_signals(slots, slots.top, TOP_LIMIT)
        width, width_long, top, top_long = spectra(fourier_basis(slots.age_s, BANDS_HZ), *widths, *tops)
        to_width = Phasor.at(torch.tensor(HEAD_LAG_RAD))

        # The path is read in the frame of the present course, as departures from a straight walk.
        strays = (Phasor(slots.x_m, slots.y_m) + velocity * slots.age_s).against(ahead)
        turned, radial = velocities.against(ahead), position.unit().against(ahead)
        series = slots.seen, compress(2 * strays.x), compress(2 * strays.y), turned.x, 2 * turned.y
        youth = [(-now.age_s).exp(), (-now.age_s / 6).exp(), (3 * now.unseen_s).clamp(max=1), log1p(now.unseen_s) / 2]
        features = [
            *map(pooled, (*series, slots.clear, slots.ambiguity)),
            *(width_long.length(), top_long.length(), (top_long * to_width).against(width_long).x),
            *(width_rms.log() + 3.5, top_rms.log() + 4.5, radial.x, radial.y, radial.x.abs(), position.length() / 10),
            *(log1p(3 * now.position_std_m), now.velocity_std_m_s, 4 * (now.stature_m - 1.7), log1p(now.innovation)),
            *youth,
            *(velocity.length(), now.bearing_rad.abs()),
        ]
        head = split_columns(HEAD, self.layers(torch.cat(features, 1)))

        corrected = velocity + Phasor(*head["velocity"].split(1, 1)) * ahead * 0.3
        means = motion_quantities(position + corrected * -REFERENCE_AGE_S, corrected, now.rise_m)
        means["range_m"] = means["range_m"] + 0.3 * head["range"]
        means["turn_1s_rad"], means["turn_3s_rad"] = (0.3 * head["turns"]).split(1, 1)
        means["cadence_hz"], means["step_energy"] = 1.5 + head["cadence"], 1 + head["step_energy"]
        stds = dict(zip(QUANTITIES.rows, std_from(head["std"] - 1).split(1, 1), strict=True))
        width_gain, top_gain = nn.functional.softplus(head["gains"]).split(1, 1)
        steps = width * width_gain + top * to_width * top_gain
        peak = steps.length().amax(1, keepdim=True)

        course, bearing = corrected.unit(STANDING_M_S), Phasor(now.bearing_rad.sin(), now.bearing_rad.cos())
        moving = ((means["speed_m_s"] - 0.2) / 0.3).clamp(0, 1)
        context = [
            *youth,
            *(means["speed_m_s"].clamp(max=4), means["range_m"].clamp(max=30) / 10, means["turn_1s_rad"].abs()),
            *(stds[name].log() + 1.5 for name in ("speed_m_s", "turn_1s_rad", "cadence_hz")),
            *(log1p(now.innovation), slots.ambiguity[:, -2:].mean(1, True), 3 * slots.ambiguity.mean(1, True)),
            *(slots.renamed[:, -3:].amax(1, True), slots.renamed.amax(1, True), (-now.nearest_m / 1.5).exp()),
            now.bearing_rad.abs(),
            # Where the same walk would lie on the pole's other side: in view too, or behind the camera?
            (course * course).against(bearing).y,
        ]
        trusted = course * (moving * (-now.unseen_s).exp() * (1 - (-now.age_s / 0.4).exp()))
        parts = {
            "mean": for_each_mode(means),
            "std": for_each_mode(stds),
            "position_m": torch.cat([position.x, position.y], 1),
            "course": torch.cat([trusted.x, trusted.y], 1),
            "moving": moving,
            "step_spectrum": torch.cat([steps.x, steps.y], 1),
            "step_peak": peak,
            "context": torch.cat(context, 1),
        }
        return join(TRACK_CODE, parts, 1).transpose(0, 1)


def _step_signals(slots: TrackSlot, edge: Tensor, limit: float) -> tuple[Tensor, Tensor, Tensor]:
    """An edge less its trend, under the short taper and the long, in units of its RMS, and that RMS."""
    weight = slots.clear * slots.clear
    long = weight * (-slots.age_s / CADENCE_SPAN_S).exp()
    age_s, edge = slots.age_s - weighted_mean(slots.age_s, long), edge - weighted_mean(edge, long)
    edge = edge - age_s * weighted_mean(edge * age_s, long) / (weighted_mean(age_s * age_s, long) + 0.01)
    edge = edge - (edge * weight) @ _SMOOTHER / (weight @ _SMOOTHER + 0.1)
    edge = limit * (edge / limit).tanh()
    rms = (weighted_mean(edge * edge, long) + (limit / 30) ** 2).sqrt()
    short = weight * (-slots.age_s / PHASE_SPAN_S).exp()
    scaled = edge / rms * SLOT_S
    return scaled * short / PHASE_SPAN_S, 2 * scaled * long / CADENCE_SPAN_S, rms
