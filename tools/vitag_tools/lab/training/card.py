"""The note that travels with a model and says how it was made."""

from __future__ import annotations

from importlib import metadata

from vitag_edge.association.clues import CLUES
from vitag_engines.bundle import Model
from vitag_engines.signature import (
    CAMERA_FEATURES,
    CHANNELS,
    GUESSES,
    TRAIL_FEATURES,
    TRAIL_S,
    WHEREABOUTS,
    WINDOW_FRAMES,
)
from vitag_tools.lab.training.curriculum import Recipe


def card(model: Model, recipe: Recipe, labelled: int, self_labelled: int, start: Model | None) -> str:
    def count(prefix: str) -> int:
        return sum(weight.size for name, weight in model.weights.items() if name.startswith(prefix))

    options = " ".join(f"--{name.replace('_', '-')} {value}" for name, value in vars(recipe).items())
    versions = ", ".join(f"{name} {metadata.version(name)}" for name in ("vitag", "torch", "numpy", "scipy"))
    real = f"{labelled} labelled recordings and {self_labelled} model-labelled ones"
    return f"""# Model card

| | |
|---|---|
| Made by | `vitag train {options}` |
| With | {versions} |
| Started from | {f"model {start.sha256[:8]}" if start else "random weights"} |
| Data | {recipe.scenes} scenes from vitag's simulator, and {real if labelled + self_labelled else "nothing else"} |
| X-Translator | {count("translator") + count("locator"):,} weights |
| `translator.onnx` reads | {WINDOW_FRAMES} frames of a person's {", ".join(CAMERA_FEATURES)} |
| and predicts | a mean and a spread of their phone's {", ".join(CHANNELS)} |
| `locator.onnx` reads | {TRAIL_S} seconds of a phone's {", ".join(TRAIL_FEATURES)} |
| and predicts | its owner's course, and {GUESSES} guesses at their {", ".join(WHEREABOUTS)} |
| Evidence network | {count("evidence"):,} weights, over {len(CLUES)} clues for each pair and window |

The same command, data and library versions give the same weights on the same kind of processor.

The simulator has people who walk and stand, with a phone in a hand, a pocket or a bag, or at an ear. It has no
runners, cyclists or wheelchair users, so expect their phones to stay unmatched. `docs/accuracy.md` has the
shipped model's figures, and the commands that measure any other.
"""
