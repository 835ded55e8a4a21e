"""How much a model is trained, and on which simulated scenes."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from multiprocessing import get_context
from typing import TypeVar

import numpy as np
from rich.progress import Progress

from vitag_tools.lab.simulator.scenes import Sensors, draw_pole, simulate
from vitag_tools.lab.training.examples import Sensed, sense
from vitag_tools.replay.labels import Labelled

Found = TypeVar("Found")

# Kind and seconds. Streets are the hard case, and crossings must be long enough for a whole wait.
MIX = (
    ("street", 90), ("plaza", 60), ("street", 90), ("room", 40), ("street", 90),
    ("crossing", 100), ("street", 90), ("crowd", 50), ("street", 90), ("crossing", 100),
)  # fmt: skip
FIRST_SEED = 1_000_000  # the seeds below are left for validation and tests


@dataclass(frozen=True)
class Recipe:
    """The defaults make the shipped model."""

    seed: int = 0
    scenes: int = 1280
    translator_steps: int = 4000
    evidence_steps: int = 7000


FINE_TUNING_RECIPE = Recipe(scenes=120, translator_steps=600, evidence_steps=600)


def training_scene(seed: int, index: int) -> Labelled:
    rng = np.random.default_rng([seed, index])
    kind, duration_s = MIX[index % len(MIX)]
    scene_seed = int(rng.integers(FIRST_SEED, 2**31))
    pole = draw_pole(scene_seed)
    offset = rng.choice(["known", "unknown", "unusual", "wrong"], p=[0.82, 0.11, 0.04, 0.03])
    if offset in ("unknown", "unusual"):
        pole.site.ftm_offset_m = None
    if offset in ("unusual", "wrong"):  # as after the AP is replaced
        pole = replace(pole, ftm_offset_m=pole.ftm_offset_m + rng.normal(0, 2))
    if rng.random() < 0.18:
        pole.site.mount.heading_deg = None
    no_ftm = rng.choice([0.0, 0.15, 1.0], p=[0.68, 0.2, 0.12])
    fps = rng.choice([10.0, 15.0, 5.0, 3.0], p=[0.9, 0.03, 0.04, 0.03])
    return simulate(kind, scene_seed, duration_s, pole, Sensors(no_ftm=no_ftm, fps=fps))


def study_scenes(
    study: Callable[[Sensed], Found], seed: int, count: int, progress: Progress, label: str
) -> list[Found]:
    """What `study` finds in each of the first scenes, in order, on all cores. The scenes are too large to keep."""
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        found = pool.map(partial(_study_scene, study, seed), range(count))
        return list(progress.track(found, count, description=label))


def _study_scene(study: Callable[[Sensed], Found], seed: int, index: int) -> Found:
    return study(sense(training_scene(seed, index)))
