"""Memory for each pair of a person and a phone, which follows both as they come and go."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from vitag_edge.association.window import Window


class PairMemory:
    def __init__(self, width: int, dtype: DTypeLike) -> None:
        self._values = np.zeros((0, 0, width), dtype)
        self._people: list[int] = []
        self._phones: list[int] = []

    def recall(self, window: Window) -> NDArray[Any]:
        """[N, M, width] for this window's people and phones; zero for a pair that is new."""
        if (window.serials, window.phone_serials) == (self._people, self._phones):
            return self._values
        padded = np.pad(self._values, ((0, 1), (0, 1), (0, 0)))
        return padded[np.ix_(_find(window.serials, self._people), _find(window.phone_serials, self._phones))]

    def keep(self, window: Window, values: NDArray[Any]) -> None:
        if window.slid:
            self._values, self._people, self._phones = values, window.serials, window.phone_serials


def _find(wanted: list[int], held: list[int]) -> NDArray[np.intp]:
    index = {serial: position for position, serial in enumerate(held)}
    return np.array([index.get(serial, -1) for serial in wanted], np.intp)
