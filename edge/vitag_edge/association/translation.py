"""A window's trip through the X-Translator and the cost. Training takes the same trip as a pole."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from vitag_edge.association.channels import observe
from vitag_edge.association.whereabouts import describe_trails
from vitag_edge.association.window import Vectors, Window
from vitag_edge.protocol import Refused
from vitag_edge.stages import StageTimer, untimed
from vitag_engines.signature import Backend, Comparison, Observed


class Translation(NamedTuple):
    phones: Observed
    compass: Vectors  # as in `Trails`
    comparison: Comparison
    ftm_offset_m: float | None


def translate(
    backend: Backend, window: Window, ftm_offset_m: float | None, heading_deg: float | None, stage: StageTimer = untimed
) -> Translation:
    with stage("translate"):
        trails, compass = describe_trails(window, ftm_offset_m, heading_deg)
        translated = backend.translate(window.camera, trails)
    with stage("cost"):
        phones = observe(window.streams, ftm_offset_m, heading_deg)
        comparison = backend.cost(translated, window.seen, phones)
    if not np.isfinite(sum(part.sum() for part in comparison)):
        raise Refused("not_finite")  # before it can reach any pair's memory
    return Translation(phones, compass, comparison, ftm_offset_m)
