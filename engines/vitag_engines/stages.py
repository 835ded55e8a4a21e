"""Lets the daemon time the core's stages, while the core itself reads no clock."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

STAGES = ("sense", "translate", "cost", "evidence", "assign", "alert")

StageTimer = Callable[[str], AbstractContextManager[object]]


def untimed(stage: str) -> AbstractContextManager[object]:
    return nullcontext()
