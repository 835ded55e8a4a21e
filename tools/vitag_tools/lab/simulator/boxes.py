"""How a detector's box moves with a walker's steps, and how it jitters, in shares of its height.

The sizes are those of YOLOX's boxes on four real street cameras, which a test checks.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from vitag_engines.signature import Floats
from vitag_tools.lab.simulator.noise import ease, log_uniform, wander

# How long after the widest box a phone feels the step. This is from mechanics, and has not been measured on people.
STEP_LAG_DEG, STEP_LAG_SPREADS_DEG = 30.0, (20.0, 55.0)  # the wider is for a bag or a swinging hand
HEAD_LAG_DEG = 20.0  # from the widest box to the lowest head
STRIDE_WIDTH, STRIDE_AT_M_S = 0.095, 1.75  # the step's full amplitude, and the speed across the view that gives it
HEAD_BOB = 0.0075  # at 1.25 m/s


class Detector(NamedTuple):
    step_gain: float = 1.0  # 0 is a tracker that smooths its boxes
    jitter: float = 1.0  # a detector of 2015 has three to five times YOLOX's
    noise_px: float = 0.3


YOLOX = Detector()


def draw_detector(rng: Generator) -> Detector:
    if rng.random() < 0.25:
        return Detector(0.0, rng.uniform(0.2, 1.5), rng.uniform(1, 3.5))
    age = rng.random() ** 1.3
    return Detector(
        (1 - 0.45 * age) * rng.lognormal(0, 0.12), 3.5**age * rng.uniform(0.6, 1.1), log_uniform(rng, 0.3, 2)
    )


def box_motion(
    rng: Generator, t: Floats, phase_rad: Floats, speed_m_s: Floats, across_m_s: Floats, detector: Detector
) -> tuple[Floats, Floats]:
    """What one person's steps and the detector's jitter add to the width, and to the row of the top edge."""
    lag_deg = rng.normal(STEP_LAG_DEG, rng.choice(STEP_LAG_SPREADS_DEG, p=[0.8, 0.2])) + 8 * wander(rng, t, 3)
    widest_rad = phase_rad + np.radians(lag_deg)
    stride = ease(across_m_s / STRIDE_AT_M_S)
    uneven = rng.uniform(0, 0.6) * np.cos(widest_rad / 2 + rng.uniform(0, 2 * np.pi))  # left and right steps differ
    amplitude = (STRIDE_WIDTH * stride + 0.003 * np.minimum(speed_m_s, 1)) * rng.lognormal(0, 0.35)
    width = amplitude * (1 + np.cos(widest_rad) + uneven) * np.exp(0.2 * wander(rng, t, 1.5))
    bob = HEAD_BOB * np.minimum(speed_m_s / 1.25, 2) * rng.lognormal(0, 0.35)
    top = bob * np.cos(widest_rad - np.radians(HEAD_LAG_DEG) + rng.normal(0, 0.3))

    def jitter() -> Floats:
        """Of unit spread, and mostly slower than a step."""
        quick = 0.4 * rng.standard_t(5, len(t)) + 0.5 * wander(rng, t, 0.17)
        return detector.jitter * rng.lognormal(0, 0.25) * (quick + 0.8 * wander(rng, t, 0.6))

    limbs = 0.009 + 0.006 * np.minimum(speed_m_s, 1) + 0.03 * stride * detector.step_gain
    return detector.step_gain * width + limbs * jitter(), detector.step_gain * top + 0.0085 * jitter()
