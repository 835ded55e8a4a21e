"""FTM errors: slow, skewed long, and different for every phone.

At a `roughness` of 1 the spread, tail and persistence follow Intel's published WiFi location measurements.
"""

from __future__ import annotations

import numpy as np
from numpy.random import Generator

from vitag_engines.signature import Floats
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


def reported_std_m(rng: Generator, errors_m: Floats) -> Floats:
    """What a phone says of its own error tells very little."""
    return 0.36 * np.exp(rng.normal(0, 0.5, len(errors_m)) + 0.04 * np.abs(errors_m))
