"""FTM errors: slow, skewed long, and different for every phone.

At a `roughness` of 1 the modelled spread, tail and persistence follow Intel's published WiFi location measurements.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from vitag_engines.signature import Floats
from vitag_tools.lab.datasets.ranges import RangeWalk
from vitag_tools.lab.simulator.noise import log_uniform, moments, pulse, wander


def range_errors_m(rng: Generator, t: Floats, travelled_m: Floats, roughness: float) -> Floats:
    # Multipath belongs to places, so it changes as a person walks and only creeps while they stand.
    along_m = travelled_m + 0.15 * t
    slow = 0.45 * wander(rng, along_m, rng.uniform(2, 6)) + 0.3 * wander(rng, along_m, rng.uniform(8, 20))
    quick = 0.55 * rng.standard_t(5, len(t)) * np.exp(0.25 * wander(rng, along_m, 8))
    reflected = np.zeros(len(t))
    for start_m in moments(rng, along_m, log_uniform(rng, 25, 150)):
        reflected += rng.exponential(3) * pulse(along_m, start_m, log_uniform(rng, 0.3, 4), 0.4)
    return roughness * (slow + quick + reflected * rng.uniform(0.6, 1.2, len(t)))


def real_range_errors_m(rng: Generator, distances_m: Floats, walks: Sequence[RangeWalk]) -> Floats:
    """Stretches of real errors, each from about the same distance, less the straight line that fits its walk."""
    errors_m = np.empty(len(distances_m))
    start = 0
    while start < len(errors_m):
        count = min(int(rng.integers(10, 30)), len(errors_m) - start)
        tries = [(walk, rng.integers(len(walk.error_m) - count)) for walk in _some(rng, walks)]
        walk, first = min(tries, key=lambda each: abs(each[0].distance_m[each[1]] - distances_m[start]))
        residuals_m = walk.error_m - np.polyval(np.polyfit(walk.distance_m, walk.error_m, 1), walk.distance_m)
        errors_m[start : start + count] = residuals_m[first : first + count] - np.median(residuals_m)
        start += count
    return errors_m


def _some(rng: Generator, walks: Sequence[RangeWalk]) -> list[RangeWalk]:
    return [walks[index] for index in rng.integers(len(walks), size=12)]


def reported_std_m(rng: Generator, errors_m: Floats) -> Floats:
    """What a phone says of its own error tells very little."""
    return 0.36 * np.exp(rng.normal(0, 0.5, len(errors_m)) + 0.04 * np.abs(errors_m))
