"""From a seed to a model."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import numpy as np
import torch
from rich.progress import Progress
from torch import nn

from vitag_engines.bundle import Model
from vitag_engines.errors import UserError
from vitag_engines.onnx_runner import CpuBackend
from vitag_engines.signature import TO_CAMERA, TO_PHONE, Floats
from vitag_tools.lab.training.curriculum import Recipe, study_scenes
from vitag_tools.lab.training.evidence import EvidenceNetwork, fit_evidence
from vitag_tools.lab.training.examples import Sensed, TrailExamples, WindowExamples, find_clues, true_examples
from vitag_tools.lab.training.export import export
from vitag_tools.lab.training.locator import Locator, fit_locator
from vitag_tools.lab.training.translator import XTranslator, fit_translator

TRANSLATOR_RATE, LOCATOR_RATE, EVIDENCE_RATE = 6e-3, 6e-3, 1e-2
FINE_TUNING = 0.1  # of those rates

Examples = TypeVar("Examples", WindowExamples, TrailExamples)


@dataclass(frozen=True)
class Material:
    """Recordings to train on, beside the simulated scenes."""

    labelled: Sequence[Sensed] = ()
    # Labelled by the model's own confident matches. These teach the X-Translator alone: trained on its own
    # verdicts, the evidence network would only grow sure of itself, and p would stop being honest.
    self_labelled: Sequence[Sensed] = ()


def train(recipe: Recipe, progress: Progress, material: Material, start: Model | None = None) -> Model:
    share = FINE_TUNING if start else 1.0
    model = train_translator(recipe, progress, material, start, share)

    study = partial(find_clues, model, [CpuBackend], recipe.seed)
    found = [
        *study_scenes(study, recipe.seed, recipe.scenes, progress, "Finding clues"),
        *map(study, material.labelled),
    ]
    if not (scenes := [examples for [examples] in found if examples]):
        raise UserError("--scenes: there is no labelled scene to train on. Ask for some, or give labelled recordings.")
    seed_torch(recipe.seed)
    evidence, steps = load_weights(EvidenceNetwork(), "evidence", start), recipe.evidence_steps
    rng = np.random.default_rng(recipe.seed)
    fit_evidence(evidence, scenes, steps, share * EVIDENCE_RATE, rng, stepper(progress, "Evidence", steps))
    return Model(model.graphs, model.weights | weights_of(evidence, "evidence"))


def train_translator(
    recipe: Recipe, progress: Progress, material: Material, start: Model | None, share: float
) -> Model:
    recorded = [true_examples(scene) for scene in (*material.labelled, *material.self_labelled)]
    made = study_scenes(true_examples, recipe.seed, recipe.scenes, progress, "Simulating")
    windows = _blend([scene.windows for scene in made], [scene.windows for scene in recorded])
    trails = _blend([scene.trails for scene in made], [scene.trails for scene in recorded])

    seed_torch(recipe.seed)
    translator, locator = load_weights(XTranslator(), "translator", start), load_weights(Locator(), "locator", start)
    steps = recipe.translator_steps
    fit_translator(translator, windows, steps, share * TRANSLATOR_RATE, stepper(progress, "Camera to phone", steps))
    fit_locator(locator, trails, steps, share * LOCATOR_RATE, stepper(progress, "Phone to camera", steps))
    graphs = {TO_PHONE: export(translator, TO_PHONE), TO_CAMERA: export(locator, TO_CAMERA)}
    return Model(graphs, weights_of(translator, "translator") | weights_of(locator, "locator"))


def _blend(simulated: list[list[Examples]], recorded: list[list[Examples]]) -> Examples:
    """All scenes' examples as one batch, of which the real ones make up about half, however few they are."""
    made, real = ([run for scene in scenes for run in scene] for scenes in (simulated, recorded))
    if not real and (recorded or not made):
        raise UserError("the recordings hold no person matched to a phone for 2 s. Give longer or busier ones.")
    made_count, real_count = (sum(run[0].shape[1] for run in runs) for runs in (made, real))
    runs = made + real * max(1, made_count // max(real_count, 1))
    return type(runs[0])(*(np.concatenate(column, axis=1) for column in zip(*runs, strict=True)))


def seed_torch(seed: int) -> None:
    torch.manual_seed(seed)
    torch.set_num_threads(1)  # sums then keep their order, so that a seed gives one result
    # Enough for the X-Translator's shapes. Every batch of runs has a new one, and to keep those costs gigabytes.
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "64")


def stepper(progress: Progress, label: str, steps: int) -> Callable[[float], None]:
    task = progress.add_task(label, total=steps)
    return lambda loss: progress.update(task, advance=1, description=f"{label}, loss {loss:6.2f}")


def weights_of(network: nn.Module, prefix: str) -> dict[str, Floats]:
    return {f"{prefix}.{name}": tensor.numpy() for name, tensor in network.state_dict().items()}


Network = TypeVar("Network", bound=nn.Module)


def load_weights(network: Network, prefix: str, model: Model | None) -> Network:
    """With no model, the network keeps its random start."""
    if model:
        saved = {name: torch.tensor(model.weights[f"{prefix}.{name}"]) for name in network.state_dict()}
        network.load_state_dict(saved)
    return network
