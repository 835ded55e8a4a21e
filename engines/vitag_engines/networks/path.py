"""Tests a hypothesis against a phone's past, which reaches back to before its owner came into view.

A phone's steps and turns give the shape d of its path. Pinned to a position p and scaled and turned by s, that shape
must also explain the ranges r that were measured along it, up to the phone's own bias b:

    cost = sum over seconds of  span(age) · log(1 + (r - |p + s d| - b)² / 2 std²)

This tells a phone behind the pole from one in front. Seconds are the first axis, and the others broadcast.
"""

from __future__ import annotations

import torch
from torch import Tensor

from vitag_engines.networks.layers import Phasor, log1p
from vitag_engines.signature import HISTORY_S

AGES_S = torch.arange(HISTORY_S) + 0.5
PHONE_BIAS_M = 0.65
_SPANS = torch.stack([(-AGES_S / 4).exp(), (-AGES_S / 25).exp()])  # the recent past, and all of it


def range_weights(ranges: Tensor, range_m: Tensor) -> Tensor:
    """1 / std for [M, seconds], or 0 with no range. Dead reckoning drifts, and ranges worsen with distance."""
    return ranges.clamp(max=1) / (0.55 + 0.06 * AGES_S + 0.025 * range_m.abs())


def path_cost(
    position: Phasor,
    scale: Phasor,
    path_s: Phasor,
    range_m: Tensor,
    weight: Tensor,
    rise_m: Tensor,
    offset_std_m: Tensor,
) -> tuple[Tensor, Tensor]:
    """The cost, a negative log-likelihood, over each of two spans, and the bias."""
    # |p + s d|², multiplied out so that fewer of its terms are worked out for each second of each pair.
    turned = position.against(scale) * 2
    squared_m2 = position.squared() + rise_m * rise_m + scale.squared() * path_s.squared()
    residual_m = range_m - (squared_m2 + turned.x * path_s.x + turned.y * path_s.y).clamp(min=1e-4).sqrt()
    limit_m, precision = 2.2 + offset_std_m, weight * weight  # one reflection must not pass for a bias
    limited_m = torch.minimum(torch.maximum(residual_m, -limit_m), limit_m)
    prior = 1 / (PHONE_BIAS_M**2 + offset_std_m * offset_std_m)
    bias_m = (limited_m * precision).sum(0, keepdim=True) / (precision.sum(0, keepdim=True) + prior)
    residual_m = residual_m - bias_m
    costs = log1p(residual_m * residual_m * (precision / 2))
    return (_SPANS @ costs.flatten(1)).reshape(2, *costs.shape[1:]), bias_m
