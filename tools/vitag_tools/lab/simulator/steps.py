"""When each walker's feet come down. The phone and the camera's box both follow this one phase."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from vitag_edge.tracking.camera import USUAL_STATURE_M, Vectors
from vitag_engines.signature import Floats
from vitag_tools.lab.simulator.noise import log_uniform, wander

JOGGING_M_S = 2.1
# People keep the ratio of step length to cadence, so cadence goes with the root of the speed.
CADENCE_HZ_AT_1_M_S = 1.64
SHUFFLE_M_S = 0.4  # below this, steps get shorter but no slower


class Population(NamedTuple):
    """How the people of one place walk. They differ less from each other than from those elsewhere.

    Were every crowd as varied as all people are, a matcher would trust a like cadence far too much.
    """

    cadence_scale: float = 1.0
    cadence_spread: float = 0.08  # as a share
    exponent: float = 0.4  # of the speed
    strength: float = 1.0  # of the steps, as a phone feels them


ANYONE = Population()


def draw_population(rng: Generator) -> Population:
    return Population(
        rng.lognormal(0, 0.07), log_uniform(rng, 0.02, 0.09), rng.uniform(0.2, 0.5), rng.lognormal(-0.25, 0.3)
    )


class Steps(NamedTuple):
    t: Floats
    phase_rad: Floats  # a turn for each step, and 0 where the phone's upward acceleration peaks
    effort: Floats  # the speed, against this walker's usual one
    usual_m_s: float
    usual_hz: float
    strength: float


def steps_along(
    rng: Generator,
    t: Floats,
    walk: Vectors,
    stature_m: float,
    population: Population = ANYONE,
    leader: Steps | None = None,
) -> Steps:
    """With a `leader`, the walker falls into step with them."""
    speed_m_s = np.abs(np.gradient(walk, t))
    moving = speed_m_s > SHUFFLE_M_S
    usual_m_s = float(np.median(speed_m_s[moving])) if moving.any() else 1.0
    if leader:
        offset_rad = rng.normal(0, rng.choice([0.3, 1.5])) + rng.uniform(0.05, 0.4) * wander(rng, t, 4)
        return Steps(
            t, leader.phase_rad + offset_rad, speed_m_s / usual_m_s, usual_m_s, leader.usual_hz, population.strength
        )

    if usual_m_s > JOGGING_M_S:
        usual_hz = rng.normal(2.7, 0.15)
    else:
        usual_hz = CADENCE_HZ_AT_1_M_S * usual_m_s**population.exponent * population.cadence_scale
        usual_hz *= rng.lognormal(0, population.cadence_spread)
        usual_hz = float(np.clip(usual_hz * (USUAL_STATURE_M / stature_m) ** 0.5, 1.2, 2.6))
    cadence_hz = usual_hz * (np.maximum(speed_m_s, SHUFFLE_M_S) / usual_m_s) ** rng.uniform(0.15, 0.55)
    cadence_hz *= 1 + log_uniform(rng, 0.012, 0.06) * wander(rng, t, 0.8) + rng.uniform(0, 0.025) * wander(rng, t, 5)
    phase_rad = 2 * np.pi * (np.cumsum(cadence_hz) * (t[1] - t[0]) + 2 * rng.random())
    return Steps(t, phase_rad, speed_m_s / usual_m_s, usual_m_s, usual_hz, population.strength)
