"""Train a model from the simulator and any recordings, or fine-tune one on a pole's own recordings."""

from __future__ import annotations

from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from vitag_engines.errors import UserError


def command(
    out: Annotated[Path, typer.Option(help="The model folder to make.")],
    recordings: Annotated[
        list[Path] | None,
        typer.Argument(help="Those with no labels beside them need --fine-tune, which labels them by its own matches."),
    ] = None,
    fine_tune: Annotated[bool, typer.Option("--fine-tune", help="Start from a model, with a short recipe.")] = False,
    model: Annotated[Path | None, typer.Option(help="The model to fine-tune. Default: the shipped one.")] = None,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    scenes: Annotated[int | None, typer.Option(min=0, help="Simulated scenes.")] = None,
    translator_steps: Annotated[int | None, typer.Option(min=1)] = None,
    evidence_steps: Annotated[int | None, typer.Option(min=1)] = None,
) -> None:
    if not (find_spec("torch") and find_spec("onnx")):
        raise UserError("training needs torch and onnx. In the checkout, run: pip install '.[train]'")
    from rich.progress import Progress

    from vitag_edge.storage.recording import read_recording
    from vitag_engines.bundle import load_model, save_model
    from vitag_tools.lab.training.card import card
    from vitag_tools.lab.training.curriculum import FINE_TUNING_RECIPE, Recipe
    from vitag_tools.lab.training.examples import sense
    from vitag_tools.lab.training.recipe import Material, train
    from vitag_tools.lab.training.self_labels import self_label
    from vitag_tools.replay.labels import labels_of, load_labelled

    out.mkdir(parents=True, exist_ok=True)
    if any(out.iterdir()):
        raise UserError(f"{out}: --out is not empty. Name a new folder, so that no model is lost.")
    start = load_model(model) if fine_tune or model else None
    labelled, self_labelled = [], []
    for path in recordings or ():
        messages = list(read_recording(path))
        if labels_of(path).exists():
            labelled.append(sense(load_labelled(path)))
        elif start:
            self_labelled.append(sense(self_label(messages, start, str(path))))
        else:
            raise UserError(f"{path}: {labels_of(path).name} is not beside it. Add the labels, or use --fine-tune.")

    given = {"seed": seed, "scenes": scenes, "translator_steps": translator_steps, "evidence_steps": evidence_steps}
    recipe = replace(FINE_TUNING_RECIPE if start else Recipe(), **{k: v for k, v in given.items() if v is not None})
    with Progress(refresh_per_second=2) as progress:
        trained = train(recipe, progress, Material(labelled, self_labelled), start)
    save_model(trained, out)
    (out / "CARD.md").write_text(card(trained, recipe, len(labelled), len(self_labelled), start))
    print(f"Wrote {out}. To use it, set engine.model in the config to that folder.")
