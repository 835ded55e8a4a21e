"""Tells which pairs are at rest: the person stands, and the phone takes no steps.

A standing phone says the same thing for as long as it stands, its range error included. Were that weighed anew in
every window, a match made on the way to the kerb would drift through the wait. So a pair at rest keeps its verdict.
"""

from __future__ import annotations

import numpy as np

from vitag_edge.association.pairs import PairMemory
from vitag_edge.association.window import Window
from vitag_engines.signature import WINDOW_FRAMES, Mask

STIRRING_M_S = 0.4
SETTLES_IN_S = 3.0  # just when each side stopped is good evidence
FIRST_LOOK_S = 10.0  # a pair that begins at rest has nothing but its ranges to go by


class Rest:
    def __init__(self) -> None:
        self._memory = PairMemory(2, np.float32)  # seconds in all, and since either side moved

    def awake(self, window: Window) -> Mask:
        """[N, M]: the pairs whose evidence is still worth weighing."""
        stepping = np.nansum(window.streams["walking"], axis=0) > WINDOW_FRAMES / 2
        moving = (np.abs(window.velocity) > STIRRING_M_S)[:, None] | stepping
        seconds = self._memory.recall(window) + window.step_s
        seconds[moving, 1] = 0
        self._memory.keep(window, seconds)
        return (seconds[..., 0] < FIRST_LOOK_S) | (seconds[..., 1] < SETTLES_IN_S)
