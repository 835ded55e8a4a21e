"""The note that travels with a model and says how it was made."""

from __future__ import annotations

from importlib import metadata

from vitag_engines.bundle import Model
from vitag_engines.signature import HISTORY_S, QUANTITIES, SLOT_S, WINDOW_SLOTS
from vitag_tools.lab.training.curriculum import Recipe
from vitag_tools.lab.training.recipe import Sources

CREDITS = """
| Real data | Made by | Licence |
|---|---|---|
| Walks with a phone in the hand | The Indoor Location Competition 2020: `location-competition/indoor-location-competition-20` | MIT |
| Walking, jogging and standing, with a phone in a pocket | Malekzadeh et al., MotionSense: `mmalekzadeh/motion-sense` | MIT |
| FTM ranges with true distances | `haiyaoyu/RTT-Indoor-localization-data-set` | MIT |
"""  # noqa: E501


def card(model: Model, recipe: Recipe, sources: Sources, start: Model | None) -> str:
    def count(network: str) -> str:
        return f"{sum(weights.size for name, weights in model.weights.items() if name.startswith(network)):,} weights"

    real = sources.real
    options = " ".join(f"--{name.replace('_', '-')} {value}" for name, value in vars(recipe).items())
    versions = ", ".join(f"{name} {metadata.version(name)}" for name in ("vitag", "torch", "numpy", "scipy"))
    gaits = (
        f"{len(real.hand)} real walks in the hand, {len(real.pocket)} in a pocket, {len(real.jogging)} jogs, "
        f"{len(real.standing)} stands and {len(real.ranges)} series of real range errors"
        if real.hand
        else "modelled gaits and range errors"
    )
    return f"""# Model card

| | |
|---|---|
| Made by | `vitag train {"--data DATA " * bool(real.hand)}{options}` |
| With | {versions} |
| Started from | {f"model {start.sha256[:8]}" if start else "random weights"} |
| Simulated scenes | {recipe.scenes}, with {gaits} |
| Recordings | {len(sources.labelled)} labelled recordings and {len(sources.self_labelled)} model-labelled ones |
| Track encoder | {count("track_encoder")}, over a track's last {WINDOW_SLOTS * SLOT_S:g} s |
| Phone encoder | {count("phone_encoder")}, over a phone's last {HISTORY_S} s |
| Both estimate | {", ".join(QUANTITIES.rows)}, and the phase of the step |
| Track score | {count("track_score")}, for each pair |
{CREDITS if real.hand or start else ""}
The same command, data and library versions give the same weights on the same kind of processor.

The simulator has people who walk, jog and stand, with a phone in a hand, a pocket or a bag, or at an ear. It has no
cyclists or wheelchair users, so expect their phones to stay unmatched. Its camera is modelled. `docs/accuracy.md` has
the shipped model's figures, and the commands that measure any other.
"""
