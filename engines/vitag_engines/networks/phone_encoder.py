"""The X-Translator's phone side: from a phone's last 18 s to a Gaussian over each shared quantity, and its steps.

Turning, cadence and step energy are measured, and the network gives only their spreads. Where the owner is and how
they move is inferred: a grid of courses and speeds is tested against the ranges, and the network reads that posterior.
"""

from __future__ import annotations

import math

import torch
from torch import Tensor, nn

from vitag_engines.networks.layers import (
    BAND_HZ,
    BANDS_HZ,
    CADENCE_SPAN_S,
    MODAL,
    PHASE_SPAN_S,
    POOLED_SLOTS,
    REFERENCE_AGE_S,
    Phasor,
    columns,
    compress,
    fourier_basis,
    join,
    perceptron,
    pooled,
    spectra,
    split_columns,
    std_from,
    weighted_mean,
)
from vitag_engines.networks.path import AGES_S, path_cost, range_weights
from vitag_engines.signature import HISTORY_S, MODES, PHONE_CODE, QUANTITIES, Layout, PhoneNow, PhoneSecond, PhoneSlot

WIDTH, SECOND_WIDTH = 128, 6
YAW_SMOOTHING_S = 0.33  # takes out the twist of the stride
SILENT_AFTER_S = 1.5  # a batch of 1 s is not yet a stall
USUAL_RANGE_M = 10.0
COURSES, SPEEDS_M_S = 16, (0.75, 1.1, 1.55)
IN_VIEW = 0  # the row of the context that holds the log odds that the owner is in view

HEAD = Layout(weight=MODES, modal=len(MODAL) * MODES, course=2, in_view=1, std=QUANTITIES.size)
_GRID = Phasor.at(2 * math.pi * torch.arange(COURSES).repeat(len(SPEEDS_M_S))[:, None] / COURSES)
_GRID = _GRID * torch.tensor(SPEEDS_M_S).repeat_interleave(COURSES)[:, None]
# The modes start out as walks in four directions.
_FIRST_MODES = torch.tensor([0, 0, 0, 0, 0.6, 0.6, -0.6, -0.6, 0.7, -0.7, 0.7, -0.7, 1, 1, 1, 1])


class PhoneEncoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.second = nn.Linear(12, SECOND_WIDTH)
        inputs = SECOND_WIDTH * HISTORY_S + 3 * POOLED_SLOTS + 2 * COURSES + len(SPEEDS_M_S) + 17
        self.layers = perceptron(inputs, WIDTH, WIDTH, HEAD.size)

    def forward(self, phone_slots: Tensor, phone_seconds: Tensor, phone_now: Tensor) -> Tensor:
        slots, past = PhoneSlot(*columns(phone_slots)), PhoneSecond(*columns(phone_seconds))
        now = PhoneNow(*columns(phone_now))

        def at(age_s: float, values: Tensor) -> Tensor:
            nearness = -(((slots.age_s.clamp(max=6) - age_s) / YAW_SMOOTHING_S) ** 2) / 2 - 300 * (1 - slots.heard)
            return (nearness.softmax(1) * values).sum(1, keepdim=True)

        yaw_rad, walking = at(REFERENCE_AGE_S, slots.yaw_rad), at(0.1, slots.walking)
        heading = Phasor(now.yaw_x, now.yaw_y) * Phasor.at(yaw_rad)
        heard = (now.silent_s < SILENT_AFTER_S).float()
        cadence_hz, regularity, steps = _steps(slots)

        # With the phone's own turns taken out, all of its compass readings should agree.
        readings = Phasor(past.compass_x, past.compass_y)
        total = (readings * (-AGES_S / 10).exp()).sum(1)
        compass, readings = total.unit(0.05) * heading, readings.against(total.unit(0.05))

        path_s = Phasor(past.walked_x_s, past.walked_y_s)
        turned, weight = path_s.against(heading), range_weights(past.ranges, past.range_m) * past.heard
        ranged, recent = past.ranges.clamp(max=1), past.ranges * (-AGES_S).exp()
        range_m = ((recent * past.range_m).sum(1, True) + 1e-7 * USUAL_RANGE_M) / (recent.sum(1, True) + 1e-7)
        posterior, baseline, bias_m = _grid_posterior(turned, past.range_m, weight, range_m, now)
        known = ranged.mean(1, keepdim=True)
        roughness = baseline[:, 1:] / (HISTORY_S * known + 2)

        strides = Phasor(
            *(torch.cat([-2 * v[:, :1], v[:, :-1] - v[:, 1:]], 1) * past.heard for v in (turned.x, turned.y))
        )
        seconds = [
            *(past.heard, turned.x / 8, turned.y / 4, strides.x.clamp(-2, 2), strides.y.clamp(-2, 2), readings.x),
            *(readings.y, past.step_energy, past.cadence_hz / 2, 3 * past.handling, past.ranges.clamp(max=5) / 3),
            (past.range_m - range_m) * ranged / 5,
        ]
        energy, handling = at(REFERENCE_AGE_S / 2, slots.step_energy), 3 * past.handling[:, :2].amax(1, True)
        shared = [
            *(energy, walking * cadence_hz / 2, regularity, handling, now.screen_up, total.length() / 4, known),
            *(2 * roughness, now.silent_s.clamp(0, 2), now.offset_std_m / 2),
        ]
        features = [
            self.second(torch.stack(seconds, 2)).relu().flatten(1),
            *map(pooled, (compress(2 * (slots.yaw_rad - yaw_rad)), slots.step_energy, slots.walking)),
            *(posterior, bias_m, range_m.clamp(max=40) / 10, now.rise_m / 3, compass.x, compass.y),
            *(compress((now.range_m - range_m) * now.range_weight.clamp(max=1)), now.range_weight, *shared),
        ]
        head = split_columns(HEAD, self.layers(torch.cat(features, 1)))

        means = dict(zip(MODAL, (head["modal"] + _FIRST_MODES).split(MODES, 1), strict=True))
        means["range_m"] = range_m + 2 * means["range_m"]
        course = compass * Phasor(*head["course"].split(1, 1))
        means |= {
            "course_x": course.x,
            "course_y": course.y,
            "turn_1s_rad": at(0.2, slots.yaw_rad) - at(1.2, slots.yaw_rad),
            "turn_3s_rad": at(0.3, slots.yaw_rad) - at(2.5, slots.yaw_rad),
            "cadence_hz": walking * cadence_hz,
            "step_energy": energy,
        }
        std = std_from(head["std"] - 0.5)
        context = [head["in_view"], *shared, means["turn_1s_rad"].abs().clamp(max=3), walking, course.length()]
        parts = {
            "mean": join(QUANTITIES, means, 1),
            "std": std,
            "mode_log_weight": head["weight"].log_softmax(1),
            "heading": torch.cat([heading.x, heading.y], 1),
            "heard": heard,
            "walking": walking * heard,
            "step_spectrum": steps * (walking * heard),
            "latest_range": torch.cat([now.range_m, now.range_age_s, now.range_weight], 1),
            "path_s": torch.cat([path_s.x, path_s.y], 1),
            "path_range_m": past.range_m,
            "path_weight": weight,
            "path_baseline": baseline,
            "geometry": torch.cat([now.rise_m, now.offset_std_m], 1),
            "context": torch.cat(context, 1),
        }
        return join(PHONE_CODE, parts, 1).transpose(0, 1)


def _steps(slots: PhoneSlot) -> tuple[Tensor, Tensor, Tensor]:
    """The cadence, how much of the motion is at it, and its phase as a unit phasor shared by the two nearest bands."""
    age_s = slots.age_s.clamp(max=6)
    long = slots.heard * (-age_s / CADENCE_SPAN_S).exp()
    vertical = slots.vertical_m_s2 - weighted_mean(slots.vertical_m_s2, long)
    [spectrum] = spectra(fourier_basis(age_s, BANDS_HZ), vertical * long)
    amplitude = spectrum.length(0.01) / (long.sum(1, True) + 1e-3)
    # Dividing by the frequency keeps a pocket's harmonics from winning.
    cadence_hz = ((6 * (amplitude / BANDS_HZ).log()).softmax(1) * BANDS_HZ).sum(1, keepdim=True)
    regularity = amplitude.amax(1, True) / (weighted_mean(vertical * vertical, long) + 0.01).sqrt()
    short = slots.heard * (-age_s / PHASE_SPAN_S).exp()
    [phase] = spectra(fourier_basis(age_s, cadence_hz[:, :, None]), vertical * short)
    steps = phase.unit(0.01) * (1 - (BANDS_HZ - cadence_hz).abs() / BAND_HZ).relu()
    return cadence_hz, 2 * regularity.clamp(max=1), torch.cat([steps.x, steps.y], 1)


def _grid_posterior(
    path_s: Phasor, ranges_m: Tensor, weight: Tensor, range_m: Tensor, now: PhoneNow
) -> tuple[Tensor, Tensor, Tensor]:
    """What the phone's past makes of itself: marginals over course and speed, the cost in all, and the bias."""
    ground_m = (range_m * range_m - now.rise_m * now.rise_m).clamp(min=1).sqrt()
    x, y, ranges_m, weight, ground_m, rise_m, offset_std_m = (
        each.transpose(0, 1)[:, None]
        for each in (path_s.x, path_s.y, ranges_m, weight, ground_m, now.rise_m, now.offset_std_m)
    )
    costs, bias_m = path_cost(
        Phasor(ground_m, 0 * ground_m), _GRID, Phasor(x, y), ranges_m, weight, rise_m, offset_std_m
    )
    costs = costs.permute(2, 0, 1)  # [M, spans, grid]
    log_posterior = (-costs).log_softmax(2)
    baseline = (costs + log_posterior)[:, :, 0] + math.log(COURSES * len(SPEEDS_M_S))
    posterior = log_posterior.exp()
    by_speed = posterior.reshape(-1, 2, len(SPEEDS_M_S), COURSES)
    marginals = torch.cat([3 * by_speed.sum(2).flatten(1).clamp(min=1e-8).sqrt(), 2 * by_speed[:, 1].sum(2)], 1)
    return marginals, baseline, (posterior[:, 1] * bias_m[0].transpose(0, 1)).sum(1, keepdim=True)
