"""How much a model is trained, and on which simulated scenes."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from vitag_tools.lab.simulator.real_data import RealData
from vitag_tools.lab.simulator.scenes import Sensors, draw_pole, simulate
from vitag_tools.lab.training.examples import Examples, record_examples

# Kind and seconds. People who pass once are the hard case, and crossings must be long enough for a whole wait.
MIX = (
    ("street", 100), ("groups", 80), ("crossing", 100), ("plaza", 50), ("street", 100), ("groups", 80),
    ("room", 35), ("street", 100), ("crossing", 100), ("groups", 80), ("crowd", 45), ("street", 100),
    ("rush", 40), ("street", 100), ("groups", 80), ("crossing", 100), ("street", 100),
)  # fmt: skip
FIRST_SEED = 1_000_000  # the seeds below are left for tests and evaluation


@dataclass(frozen=True)
class Recipe:
    """The defaults make the shipped model."""

    seed: int = 0
    scenes: int = 1700
    translator_steps: int = 9000
    evidence_steps: int = 10000


FINE_TUNING_RECIPE = Recipe(scenes=120, translator_steps=600, evidence_steps=600)


def training_examples(real: RealData, seed: int, index: int) -> Examples | None:
    rng = np.random.default_rng([seed, index])
    kind, duration_s = MIX[index % len(MIX)]
    scene_seed = int(rng.integers(FIRST_SEED, 2**31))
    pole = draw_pole(scene_seed)
    offset = rng.choice(["known", "unknown", "suspect", "wrong"], p=[0.8, 0.1, 0.07, 0.03])
    if offset == "unknown":
        pole.site.ftm_offset_m = None
    if offset != "known" and rng.random() < {"unknown": 0.2, "suspect": 0.6, "wrong": 1}[offset]:
        pole = replace(pole, ftm_offset_m=pole.ftm_offset_m + rng.normal(0, 3))  # as after the AP is replaced
    if rng.random() < 0.12:
        pole.site.mount.heading_deg = None
    sensors = Sensors(
        no_ftm=rng.choice([0.0, 0.5, 1.0], p=[0.38, 0.32, 0.3]),
        no_compass=rng.choice([0.05, 0.3]),
        fps=rng.choice([10.0, 15.0, 5.0, 3.0], p=[0.66, 0.26, 0.06, 0.02]),
    )
    absent = rng.choice([0, 2, 5, 12, 30], p=[0.4, 0.3, 0.2, 0.08, 0.02])
    scene = simulate(kind, scene_seed, duration_s, pole, sensors, absent=absent, still_share=0.15, real=real)
    every = rng.choice([1, 2, 3], p=[0.5, 0.25, 0.25] if kind == "rush" else [0.94, 0.03, 0.03])
    return record_examples(scene, every, offset_suspect=offset == "suspect")
