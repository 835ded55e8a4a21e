"""What the graphs last gave for each track, phone and pair, following them as they come and go."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from vitag_edge.association.assignment import Indices
from vitag_engines.signature import NEW, SCORES, Floats, Mask, Outputs, shape_of


class Latest(NamedTuple):
    track_code: Floats
    phone_code: Floats
    scores: Floats


class PairTable:
    def __init__(self) -> None:
        self.latest = Latest(*(np.zeros(shape_of(name, 0, 0), np.float32) for name in Latest._fields))
        self.scored: Mask = np.zeros((0, 0), bool)  # false for a pair that has not yet been stepped
        self.marginals: Floats = np.zeros((0, 0))  # by the latest assignment
        self._track_ids: list[int] = []
        self._phone_ids: list[int] = []

    @property
    def scores(self) -> dict[str, Floats]:
        return SCORES.split(self.latest.scores)

    def align(self, track_ids: list[int], phone_ids: list[int]) -> bool:
        """Put the rows and columns in this order, with zeros for newcomers. True if anything moved."""
        if (track_ids, phone_ids) == (self._track_ids, self._phone_ids):
            return False
        track_code, phone_code, scores = self.latest
        if track_ids != self._track_ids:
            rows = places_in(self._track_ids, track_ids)
            track_code, scores = _reordered(rows, 1, track_code, scores)
            self.scored, self.marginals = _reordered(rows, 0, self.scored, self.marginals)
        if phone_ids != self._phone_ids:
            columns = places_in(self._phone_ids, phone_ids)
            phone_code, scores, self.scored, self.marginals = _reordered(
                columns, -1, phone_code, scores, self.scored, self.marginals
            )
        self.latest = Latest(track_code, phone_code, scores)
        self._track_ids, self._phone_ids = track_ids, phone_ids
        return True

    def keep(self, outputs: Outputs, rows: Indices, columns: Indices) -> None:
        """Take one tile's step."""
        self.latest.track_code[:, rows] = outputs.track_code
        self.latest.phone_code[:, columns] = outputs.phone_code
        pairs = rows[:, None] * self.scored.shape[1] + columns  # far quicker than two indices
        self.scored.put(pairs, True)
        for scores, stepped in zip(self.latest.scores, outputs.scores, strict=True):
            scores.put(pairs, stepped)


def places_in(held: list[int], wanted: list[int]) -> Indices:
    """Where each id is, or NEW."""
    places = {each: place for place, each in enumerate(held)}
    return np.array([places.get(each, NEW) for each in wanted], np.intp)


def _reordered(places: Indices, axis: int, *arrays: np.ndarray) -> Iterator[np.ndarray]:
    """NEW picks the zeros that are added at the end."""
    for array in arrays:
        shape = list(array.shape)
        shape[axis] = 1
        yield np.concatenate([array, np.zeros(shape, array.dtype)], axis).take(places, axis)
