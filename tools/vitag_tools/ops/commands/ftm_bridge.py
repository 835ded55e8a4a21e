"""Relay phones' Wi-Fi ranges to the pole, and range to tags."""

from __future__ import annotations

import sys
from typing import Any, NoReturn

import typer
from typer.core import TyperGroup

from vitag_edge.ftm_bridge import main


class HandOver(TyperGroup):
    """The bridge also runs as a lone file, so it has its own parser, which gets every argument."""

    def parse_args(self, ctx: Any, args: list[str]) -> NoReturn:
        sys.exit(main(args, "vitag ftm-bridge"))


command = typer.Typer(cls=HandOver)
