"""Check a config without running it."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Annotated

import typer

from vitag_edge.config import load_config
from vitag_tools.ops.connection import INSTALLED_CONFIG
from vitag_tools.ops.coverage import out_of_view

command = typer.Typer()


@command.command()
def check(file: Annotated[Path, typer.Argument(help="The config.")] = INSTALLED_CONFIG) -> None:
    """Load a config as the daemon would, and point out zones and lines that the camera cannot see."""
    config = load_config(file)
    site = config.site
    for place in out_of_view(site):  # no error: an announcement to such a zone still reaches unmatched phones
        print(
            f"{file}: warning: {place} is out of the camera's view. Check its points and site.mount.", file=sys.stderr
        )
    mode = ", shadow mode" if config.shadow else ""
    print(f"Valid: pole {config.pole}, zones {len(site.zones)}, rules {len(site.rules)}{mode}, hash {config.hash}")
