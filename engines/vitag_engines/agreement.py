"""Does a backend give the CPU's answers? Asked at every start, and by `vitag selftest`."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from vitag_engines.cost import bhattacharyya
from vitag_engines.signature import (
    CHANNELS,
    TO_CAMERA,
    TO_PHONE,
    WINDOW_FRAMES,
    Backend,
    Comparison,
    Floats,
    Mask,
    Observed,
)

# People and phones. The odd sizes leave a block of threads part full.
START_UP_SIZES = ((1, 1), (13, 23), (0, 3), (3, 0), (67, 5))

# As shares of 1 + |the CPU's value|. fp16 has 11 bits, and the LSTMs compound its rounding.
PREDICTION_TOLERANCE = {"fp32": 2e-3, "fp16": 5e-2}
COST_TOLERANCE = 1e-3


class Inputs(NamedTuple):
    camera: Floats
    trails: Floats
    seen: Mask
    phones: Observed

    def through(self, backend: Backend) -> Comparison:
        return backend.cost(backend.translate(self.camera, self.trails), self.seen, self.phones)


def fixed_inputs(people: int, phones: int) -> Inputs:
    """The same each time. They have gaps, NaN in the gaps, and spreads under the floor."""
    random = np.random.default_rng([people, phones])
    seen = random.random((WINDOW_FRAMES, people)) < 0.8
    camera = random.random(TO_PHONE.input_shape(people), np.float32)
    shape = (WINDOW_FRAMES, phones, len(CHANNELS))
    valid = random.random(shape) < 0.7
    valid[:, 1::7] = False
    mean = np.where(valid, random.normal(0, 2, shape), np.nan).astype(np.float32)
    spread = np.where(valid, random.uniform(-0.1, 1, shape).clip(0), np.nan).astype(np.float32)
    trails = random.random(TO_CAMERA.input_shape(phones), np.float32)
    return Inputs(camera, trails, seen, Observed(mean, spread, valid))


def is_finite(comparison: Comparison) -> bool:
    return all(np.isfinite(part).all() for part in comparison)


def disagreement(backend: Backend, cpu: Backend, precision: str, people: int, phones: int) -> str | None:
    """How `backend` departs from `cpu` at this size, if it does."""
    inputs = fixed_inputs(people, phones)
    found, wanted = inputs.through(backend), inputs.through(cpu)
    if not is_finite(found):
        return "the GPU returns NaN or infinity"
    # The cost is checked on the backend's own prediction, so that each fault is laid at the right door.
    for part, value, expected, tolerance in (
        ("translator", found.prediction, wanted.prediction, PREDICTION_TOLERANCE[precision]),
        ("locator", found.whereabouts, wanted.whereabouts, PREDICTION_TOLERANCE[precision]),
        ("cost kernel", found.cost, bhattacharyya(found.prediction, inputs.seen, inputs.phones), COST_TOLERANCE),
    ):
        error = np.max(np.abs(value - expected) / (1 + np.abs(expected)), initial=0)
        if error > tolerance:
            return f"the GPU's {part} differs from the CPU's by {error:.2g}, where {tolerance:g} is allowed"
    return None
