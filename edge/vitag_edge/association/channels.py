"""A phone's stream in the X-Translator's channels, each with the spread that the phone's own noise gives it."""

from __future__ import annotations

import cmath
import math

import numpy as np

from vitag_edge.association.window import Streams, Vectors
from vitag_engines.signature import CHANNELS, Floats, Observed

TURN, BOUNCE, CADENCE, COURSE_X, COURSE_Y, RANGE = range(len(CHANNELS))
USUAL_FTM_OFFSET_M = -0.6  # FTM tends to read short


def less_offset(ranges_m: Floats, ftm_offset_m: float | None) -> Floats:
    return ranges_m - (USUAL_FTM_OFFSET_M if ftm_offset_m is None else ftm_offset_m)


def compass_course(streams: Streams, heading_deg: float) -> Vectors:
    """[K, M]: each phone's direction of travel in the ground frame; its length is the confidence."""
    return (streams["east"] + 1j * streams["north"]) * cmath.rect(1, math.radians(heading_deg))


def observe(streams: Streams, ftm_offset_m: float | None, heading_deg: float | None) -> Observed:
    course = compass_course(streams, heading_deg or 0.0)
    confidence = np.abs(course)
    course *= 1 / np.where((confidence > 0.05) & (heading_deg is not None), confidence, np.nan)
    range_m = less_offset(streams.range_m, ftm_offset_m)
    columns = [streams.turn_rad_s, streams["bounce"], streams["cadence_hz"], course.real, course.imag, range_m]
    mean = np.array(columns, np.float32).transpose(1, 2, 0).copy()

    spread = np.empty_like(mean)
    spread[..., TURN] = 0.1 + streams["handling"]
    spread[..., BOUNCE] = 0.1
    spread[..., CADENCE] = 0.15
    spread[..., COURSE_X] = spread[..., COURSE_Y] = 0.9 - 0.65 * confidence
    spread[..., RANGE] = 0.7 + 0.25 * np.minimum(streams.range_std_m, 4)
    return Observed(mean, spread, np.isfinite(mean))


def predicted_course(prediction: Floats) -> Vectors:
    """[K, N]: each person's direction of travel. It shrinks to nothing as they stand or become uncertain."""
    return prediction[..., COURSE_X] + 1j * prediction[..., COURSE_Y]
