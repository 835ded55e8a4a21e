"""Measure each speed target on this machine, and print a Markdown table. It takes about two minutes."""

from __future__ import annotations

import os
from enum import Enum
from importlib import import_module
from typing import Annotated

import typer


class Part(str, Enum):
    frame = "frame"
    daemon = "daemon"
    replay = "replay"
    kernel = "kernel"


def command(
    only: Annotated[list[Part] | None, typer.Option(help="Measure just this part; may repeat.")] = None,
    seconds: Annotated[float, typer.Option(min=1, max=600, help="The length of each simulated load.")] = 30,
) -> None:
    from vitag_tools.lab.bench.table import HEADER, describe_machine

    print(describe_machine(), HEADER, sep="\n\n", flush=True)
    cores = os.sched_getaffinity(0)
    for part in only or Part:
        # The daemon shares the machine with its broker and its load. All else is held to one core.
        os.sched_setaffinity(0, cores if part is Part.daemon else {max(cores)})
        for row in import_module(f"vitag_tools.lab.bench.{part.value}").measure(seconds):
            print(row, flush=True)
