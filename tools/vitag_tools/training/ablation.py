"""The matcher with one part taken out. Each variant's evidence network is trained afresh, on the same scenes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from rich.progress import Progress

from vitag_edge.config import Config
from vitag_edge.matching.clues import CLUES
from vitag_edge.pipeline import Pipeline
from vitag_engines.backend import Backend, Comparison, Floats, Mask, Observed
from vitag_engines.cpu import CpuBackend
from vitag_engines.model import Model, load_model
from vitag_tools.training.curriculum import Recipe, training_scene
from vitag_tools.training.evidence import WIDTH, EvidenceNetwork, fit_evidence
from vitag_tools.training.examples import sense
from vitag_tools.training.recipe import EVIDENCE_RATE, find_clues, seed_torch, stepper, weights_of

ABLATION_RECIPE = Recipe(scenes=160, evidence_steps=1000)


class GeometryBackend(CpuBackend):
    """In place of the X-Translator: the Kalman filter's own estimates, a typical gait and fixed spreads."""

    def translate(self, camera: Floats) -> Floats:
        velocity, range_m = camera[..., 3] + 1j * camera[..., 4], camera[..., -1]
        speed = np.abs(velocity)
        walking = np.clip((speed - 0.2) / 0.3, 0, 1)
        course = walking * velocity / (speed + 1e-6)
        turn = walking * np.angle(velocity[-1] * velocity[0].conj()) / 0.9
        means = [turn, 0.3 + 0.85 * speed, walking * (1.45 + 0.35 * speed), course.real, course.imag, range_m]
        spreads = [np.full_like(speed, spread) for spread in (0.3, 0.25, 0.15, 0.2, 0.2, 0.75)]
        return np.stack(means + spreads, axis=2, dtype=np.float32)


class EuclideanBackend(CpuBackend):
    """In place of the Bhattacharyya cost: the RMS difference of the means, which ignores both spreads."""

    def cost(self, translation: Floats, seen: Mask, phones: Observed) -> Comparison:
        shared = seen[:, :, None, None] & phones.valid[:, None]
        apart = np.where(shared, translation[:, :, None, : phones.mean.shape[2]] - phones.mean[:, None], 0)
        return Comparison(translation, np.sqrt((apart**2).sum(axis=0) / np.maximum(shared.sum(axis=0), 1)))


@dataclass(frozen=True)
class Variant:
    backend: Callable[[Model], Backend] = CpuBackend
    blind_to: tuple[str, ...] = ()  # clues, by the start of their names
    remember: bool = True


VARIANTS = {
    "full": Variant(),
    "without the X-Translator": Variant(GeometryBackend),
    "Euclidean cost": Variant(EuclideanBackend),
    "without accumulation": Variant(blind_to=("carry", "trail"), remember=False),
    "without FTM": Variant(blind_to=("range_", "trail")),
    "without IMU": Variant(
        blind_to=("turn_", "bounce", "cadence", "course", "compass", "carry", "trail", "phone_", "handling", "screen")
    ),
}


def train_ablations(recipe: Recipe, progress: Progress) -> dict[str, Callable[[Config], Pipeline]]:
    """For each variant, a `core` for `replay`. All that use a translator use the shipped one."""
    shipped, cores = load_model(), {}
    scenes = [
        sense(training_scene(recipe.seed, i)) for i in progress.track(range(recipe.scenes), description="Simulating")
    ]
    clues = {
        backend: find_clues(progress.track(scenes, description="Finding clues"), backend(shipped), recipe.seed)
        for backend in dict.fromkeys(variant.backend for variant in VARIANTS.values())
    }
    for name, variant in VARIANTS.items():
        seed_torch(recipe.seed)
        sees = np.array([not clue.startswith(variant.blind_to) for clue in CLUES])
        examples = [scene._replace(clues=scene.clues * sees) for scene in clues[variant.backend]]
        network, rng, steps = EvidenceNetwork(), np.random.default_rng(recipe.seed), recipe.evidence_steps
        fit_evidence(network, examples, steps, EVIDENCE_RATE, rng, stepper(progress, name, steps), variant.remember)
        # The part is cut out of the weights, so that the pole's own code runs unchanged.
        weights = weights_of(network, "evidence")
        weights["evidence.read.weight"] *= sees
        if not variant.remember:
            weights["evidence.lstm.weight_hh_l0"][:] = 0
            weights["evidence.lstm.bias_ih_l0"][WIDTH : 2 * WIDTH] = -1e4  # the gate that retains
        cores[name] = _core(replace(shipped, weights=weights), variant)
    return cores


def _core(model: Model, variant: Variant) -> Callable[[Config], Pipeline]:
    return lambda config: Pipeline(config, model, variant.backend(model), run_id="ablation")
