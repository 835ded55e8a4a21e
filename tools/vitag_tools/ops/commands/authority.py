"""Make a fleet's authority, and certificates for its poles. Run this on the operator's machine, never on a pole."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from vitag_tools.ops.authority import create_authority, issue_to_pole

command = typer.Typer()

Folder = Annotated[Path, typer.Argument(help="The authority's folder.")]


@command.command()
def create(folder: Folder) -> None:
    """Make the keys that sign for poles and for phones."""
    create_authority(folder)
    print(f"Made {folder}. Back it up, and keep its .key files off every pole.")


@command.command()
def issue(
    folder: Folder,
    pole: Annotated[str, typer.Argument(help="The pole's id, or a name for the central broker.")],
    host: Annotated[list[str], typer.Option(help="A name or address by which it is reached. May be repeated.")],
    out: Annotated[Path, typer.Option(help="A new folder, for `install.sh --certificates`.")],
    days: Annotated[int, typer.Option(min=1, max=36500, help="How long the certificate lasts.")] = 1825,
) -> None:
    """Make one pole's key and certificate."""
    issue_to_pole(folder, pole, host, days, out)
    print(f"Made {out}. Copy it to the pole, and run `install.sh --certificates` with it there.")
