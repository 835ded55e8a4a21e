"""The matcher with one part taken out. Each variant's evidence network is trained afresh, on the same scenes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from rich.progress import Progress

from vitag_edge.association.clues import CLUES
from vitag_edge.config import Config
from vitag_edge.pipeline import Pipeline
from vitag_engines.bundle import Model, load_model
from vitag_engines.onnx_runner import CpuBackend
from vitag_engines.signature import TO_CAMERA, Backend, Comparison, Floats, Mask, Observed
from vitag_tools.lab.evaluation.matcher import Core
from vitag_tools.lab.training.curriculum import Recipe, study_scenes
from vitag_tools.lab.training.evidence import WIDTH, EvidenceNetwork, fit_evidence
from vitag_tools.lab.training.examples import PairExamples, find_clues
from vitag_tools.lab.training.recipe import EVIDENCE_RATE, seed_torch, stepper, weights_of

ABLATION_RECIPE = Recipe(scenes=480, evidence_steps=1200)


class GeometryBackend(CpuBackend):
    """In place of the camera-to-phone path: the Kalman filter's own estimates, a typical gait and fixed spreads."""

    def translate(self, camera: Floats, trails: Floats) -> tuple[Floats, Floats]:
        velocity, range_m = camera[..., 3] + 1j * camera[..., 4], camera[..., -1]
        speed = np.abs(velocity)
        walking = np.clip((speed - 0.2) / 0.3, 0, 1)
        course = walking * velocity / (speed + 1e-6)
        turn = walking * np.angle(velocity[-1] * velocity[0].conj()) / 0.9
        means = [turn, 0.3 + 0.85 * speed, walking * (1.45 + 0.35 * speed), course.real, course.imag, range_m]
        spreads = [np.full_like(speed, spread) for spread in (0.3, 0.25, 0.15, 0.2, 0.2, 0.75)]
        return np.stack(means + spreads, axis=2, dtype=np.float32), self._run(TO_CAMERA, trails)


class EuclideanBackend(CpuBackend):
    """In place of the Bhattacharyya cost: the RMS difference of the means, which ignores both spreads."""

    def cost(self, translation: tuple[Floats, Floats], seen: Mask, phones: Observed) -> Comparison:
        prediction, whereabouts = translation
        shared = seen[:, :, None, None] & phones.valid[:, None]
        apart = np.where(shared, prediction[:, :, None, : phones.mean.shape[2]] - phones.mean[:, None], 0)
        cost = np.sqrt((apart**2).sum(axis=0) / np.maximum(shared.sum(axis=0), 1))
        return Comparison(prediction, whereabouts, cost)


@dataclass(frozen=True)
class Variant:
    backend: Callable[[Model], Backend] = CpuBackend
    blind_to: tuple[str, ...] = ()  # clues, by the start of their names
    remember: bool = True
    trainings: int = 1  # from different seeds, where the difference to be measured is as small as a seed's

    def core(self, model: Model, config: Config) -> Pipeline:
        return Pipeline(config, model, self.backend(model), run_id="ablation")


IMU_CLUES = (
    "turn_", "bounce", "cadence", "course", "compass", "carry",
    "trail", "where", "phone_", "handling", "screen",
)  # fmt: skip
VARIANTS = {
    "full": Variant(trainings=3),
    "without the X-Translator": Variant(GeometryBackend, blind_to=("where",), trainings=3),
    "without its phone-to-camera path": Variant(blind_to=("where",)),
    "Euclidean cost": Variant(EuclideanBackend),
    "without accumulation": Variant(blind_to=("carry", "trail", "where"), remember=False),
    "without FTM": Variant(blind_to=("range_", "trail", "where")),
    "without IMU": Variant(blind_to=IMU_CLUES),
}


def train_ablations(recipe: Recipe, progress: Progress) -> dict[str, list[Core]]:
    """For each variant, a `core` from each of its trainings. All that use a translator use the shipped one."""
    shipped = load_model()
    backends = list(dict.fromkeys(variant.backend for variant in VARIANTS.values()))
    study = partial(find_clues, shipped, backends, recipe.seed)
    found = study_scenes(study, recipe.seed, recipe.scenes, progress, "Finding clues")
    clues = dict(zip(backends, zip(*found, strict=True), strict=True))
    cores: dict[str, list[Core]] = {name: [] for name in VARIANTS}
    for name, variant in VARIANTS.items():
        for seed in range(variant.trainings):
            advance = stepper(progress, name, recipe.evidence_steps)
            weights = train_variant(variant, clues[variant.backend], recipe.evidence_steps, seed, advance)
            cores[name].append(partial(variant.core, replace(shipped, weights=weights)))
    return cores


def train_variant(
    variant: Variant, scenes: Sequence[PairExamples | None], steps: int, seed: int, advance: Callable[[float], None]
) -> dict[str, Floats]:
    seed_torch(seed)
    sees = np.array([not clue.startswith(variant.blind_to) for clue in CLUES])
    examples = [scene._replace(clues=scene.clues * sees) for scene in scenes if scene]
    network = EvidenceNetwork()
    fit_evidence(network, examples, steps, EVIDENCE_RATE, np.random.default_rng(seed), advance, variant.remember)
    # The part is cut out of the weights, so that the pole's own code runs unchanged.
    weights = weights_of(network, "evidence")
    weights["evidence.read.weight"] *= sees
    if not variant.remember:
        weights["evidence.lstm.weight_hh_l0"][:] = 0
        weights["evidence.lstm.bias_ih_l0"][WIDTH : 2 * WIDTH] = -1e4  # the gate that retains
    return weights
