"""From a seed to a model."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
import torch
from rich.progress import Progress
from torch import nn

from vitag_engines.backend import Backend, Floats
from vitag_engines.cpu import CpuBackend
from vitag_engines.errors import UserError
from vitag_engines.model import Model
from vitag_tools.training.curriculum import Recipe, training_scene
from vitag_tools.training.evidence import EvidenceNetwork, fit_evidence
from vitag_tools.training.examples import PairExamples, Sensed, pair_examples, sense, true_pairs
from vitag_tools.training.translator import Examples, XTranslator, export, fit_translator

TRANSLATOR_RATE, EVIDENCE_RATE = 6e-3, 1e-2
FINE_TUNING = 0.1  # of those rates
TRANSLATOR_SCENES = 120  # it needs far fewer than the evidence network


@dataclass(frozen=True)
class Material:
    """Recordings to train on, beside the simulated scenes."""

    labelled: Sequence[Sensed] = ()
    # Labelled by the model's own confident matches. These teach the translator alone: trained on its own
    # verdicts, the evidence network would only grow sure of itself, and p would stop being honest.
    self_labelled: Sequence[Sensed] = ()


def train(recipe: Recipe, progress: Progress, material: Material, start: Model | None = None) -> Model:
    seed_torch(recipe.seed)
    translator, evidence, share = XTranslator(), EvidenceNetwork(), FINE_TUNING if start else 1.0
    if start:
        load_weights(translator, "translator", start)
        load_weights(evidence, "evidence", start)

    def simulated(indices: range, label: str) -> Iterable[Sensed]:
        return (sense(training_scene(recipe.seed, i)) for i in progress.track(indices, description=label))

    first = list(simulated(range(min(recipe.scenes, TRANSLATOR_SCENES)), "Simulating"))
    examples = _translator_examples(first, [*material.labelled, *material.self_labelled])
    advance = stepper(progress, "X-Translator", recipe.translator_steps)
    fit_translator(translator, examples, recipe.translator_steps, share * TRANSLATOR_RATE, advance)
    onnx = export(translator)

    backend = CpuBackend(Model(onnx, {}))
    known = progress.track([*first, *material.labelled], description="Finding clues")
    scenes = find_clues(
        chain(known, simulated(range(len(first), recipe.scenes), "Simulating more")), backend, recipe.seed
    )
    if not scenes:
        raise UserError("--scenes: there is no labelled scene to train on. Ask for some, or give labelled recordings.")
    advance = stepper(progress, "Evidence", recipe.evidence_steps)
    fit_evidence(
        evidence, scenes, recipe.evidence_steps, share * EVIDENCE_RATE, np.random.default_rng(recipe.seed), advance
    )
    return Model(onnx, weights_of(translator, "translator") | weights_of(evidence, "evidence"))


def _translator_examples(simulated: Sequence[Sensed], recorded: Sequence[Sensed]) -> Examples:
    made, real = ([pair for scene in scenes for pair in true_pairs(scene)] for scenes in (simulated, recorded))
    if not real and (recorded or not made):
        raise UserError("the recordings hold no person matched to a phone for 2 s. Give longer or busier ones.")
    # Real windows make up about half, however few they are.
    made_count, real_count = (sum(camera.shape[1] for camera, _ in pairs) for pairs in (made, real))
    pairs = made + real * max(1, made_count // max(real_count, 1))
    return Examples(*(np.concatenate(column, axis=1) for column in zip(*pairs, strict=True)))


def find_clues(scenes: Iterable[Sensed], backend: Backend, seed: int) -> list[PairExamples]:
    found = (pair_examples(scene, backend, np.random.default_rng([seed, i])) for i, scene in enumerate(scenes))
    return [examples for examples in found if examples]


def seed_torch(seed: int) -> None:
    torch.manual_seed(seed)
    torch.set_num_threads(1)  # sums then keep their order, so that a seed gives one result


def stepper(progress: Progress, label: str, steps: int) -> Callable[[float], None]:
    task = progress.add_task(label, total=steps)
    return lambda loss: progress.update(task, advance=1, description=f"{label}, loss {loss:6.2f}")


def weights_of(network: nn.Module, prefix: str) -> dict[str, Floats]:
    return {f"{prefix}.{name}": tensor.numpy() for name, tensor in network.state_dict().items()}


def load_weights(network: nn.Module, prefix: str, model: Model) -> None:
    network.load_state_dict({name: torch.tensor(model.weights[f"{prefix}.{name}"]) for name in network.state_dict()})
