"""The Bhattacharyya distance between two normal distributions, for every person and phone."""

from __future__ import annotations

import numpy as np

from vitag_engines.signature import SPREAD_FLOOR, Floats, Mask, Observed

CACHED_TERMS = 32_768  # a crowd's channels are taken a few at a time, which keeps the work in the processor's cache


def bhattacharyya(prediction: Floats, seen: Mask, phones: Observed) -> Floats:
    """[N, M, C]: ¼ (m₁ - m₂)² / (s₁² + s₂²) + ½ ln((s₁² + s₂²) / 2 s₁ s₂), averaged over the shared frames."""
    channels = phones.mean.shape[2]
    # Channels lead, so that the long axes are the contiguous ones: [C, K, N] and [C, K, M].
    predicted = np.ascontiguousarray(np.where(seen[..., None], prediction, 1).transpose(2, 0, 1))
    mean_a, spread_a = predicted[:channels], np.maximum(predicted[channels:], SPREAD_FLOOR)
    mean_b = np.where(phones.valid, phones.mean, 0).transpose(2, 0, 1).copy()
    spread_b = np.maximum(np.where(phones.valid, phones.spread, 1), SPREAD_FLOOR).transpose(2, 0, 1).copy()
    weight_a, weight_b = seen.astype(np.float32), phones.valid.transpose(2, 0, 1).astype(np.float32, order="C")

    total = np.empty((channels, seen.shape[1], phones.mean.shape[1]), np.float32)
    step = max(1, CACHED_TERMS // max(1, seen.size * phones.mean.shape[1]))
    for some in (slice(start, start + step) for start in range(0, channels, step)):
        variance = (spread_a[some] ** 2)[..., None] + (spread_b[some] ** 2)[:, :, None]
        terms = mean_a[some, :, :, None] - mean_b[some, :, None]
        terms *= terms
        terms /= variance
        terms *= 0.5
        terms += np.log(variance, out=variance)
        terms *= weight_b[some, :, None]
        np.einsum("cknm,kn->cnm", terms, weight_a, out=total[some], casting="same_kind")
    # ln 2 s₁ s₂ splits into a part for each side, which saves a pass over all the pairs.
    total -= (weight_a * np.log(2 * spread_a)).transpose(0, 2, 1) @ weight_b
    total -= weight_a.T @ (weight_b * np.log(spread_b))
    return np.maximum(0.5 * total / np.maximum(weight_a.T @ weight_b, 1), 0).transpose(1, 2, 0)
