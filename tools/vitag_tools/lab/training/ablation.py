"""The matcher with one part taken out. All variants are trained afresh, on the same budget."""

from __future__ import annotations

import tempfile
from pathlib import Path

from rich.progress import Progress

from vitag_engines.bundle import Model
from vitag_engines.networks.track_score import TrackScore
from vitag_tools.lab.simulator.real_data import MODELLED, RealData
from vitag_tools.lab.training.curriculum import Recipe
from vitag_tools.lab.training.recipe import Sources, Trainer, seed_torch

ABLATION_RECIPE = Recipe(scenes=238, translator_steps=2000, evidence_steps=800)

# The features that compare the two encoders' Gaussians. Without them the score has the steps, the ranges, the heading
# and the path, which are physics.
TRANSLATED = (
    *("mode_fit", "modal_distance", "modal_residual", "tangential_residual", "modal_std", "mode", "distance"),
    *("gait_residual", "turn_residual", "compass_along", "compass_across"),
)
FULL, WITHOUT_REAL_GAIT = "full", "without real gait"
BLIND_TO = {FULL: (), "without steps": ("steps",), "without the X-Translator": TRANSLATED}


def train_ablations(recipe: Recipe, real: RealData, progress: Progress) -> dict[str, Model]:
    """With no real gaits to take out, that variant is missing."""
    models = _train(recipe, real, BLIND_TO, progress)
    if real.hand:
        models |= _train(recipe, MODELLED._replace(ranges=real.ranges), {WITHOUT_REAL_GAIT: ()}, progress)
    return models


def _train(
    recipe: Recipe, real: RealData, variants: dict[str, tuple[str, ...]], progress: Progress
) -> dict[str, Model]:
    """The variants share their encoders."""
    with tempfile.TemporaryDirectory() as folder:
        trainer = Trainer(recipe, Sources(real), Path(folder), progress, None)
        trainer.train_encoders()
        runs, models = trainer.thinned_runs(), {}
    for name, blind_to in variants.items():
        seed_torch(recipe.seed)
        trainer.networks.track_score = TrackScore()
        trainer.train_score(runs, blind_to=blind_to)
        models[name] = trainer.networks.export()
    return models
