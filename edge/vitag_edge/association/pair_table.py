"""What the graphs last gave for each track, phone and pair, following them as they come and go."""

from __future__ import annotations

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
        self.scored: Mask = np.zeros((0, 0), bool)  # false for a pair that is newer than its phone's last step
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
            track_code, scores, self.scored = _reordered(rows, (track_code, 1), (scores, 1), (self.scored, 0))
        if phone_ids != self._phone_ids:
            columns = places_in(self._phone_ids, phone_ids)
            phone_code, scores, self.scored = _reordered(columns, (phone_code, 1), (scores, 2), (self.scored, 1))
        self.latest = Latest(track_code, phone_code, scores)
        self._track_ids, self._phone_ids = track_ids, phone_ids
        return True

    def keep(self, outputs: Outputs, columns: Indices) -> None:
        """Take one tile's step."""
        adjacent = len(columns) and columns[-1] - columns[0] < len(columns)  # as is usual, and far quicker to fill
        place = slice(columns[0], columns[-1] + 1) if adjacent else columns
        self.latest.track_code[:] = outputs.track_code
        self.latest.phone_code[:, place] = outputs.phone_code
        self.latest.scores[:, :, place] = outputs.scores
        self.scored[:, place] = True


def places_in(held: list[int], wanted: list[int]) -> Indices:
    """Where each id is, or NEW."""
    places = {each: place for place, each in enumerate(held)}
    return np.array([places.get(each, NEW) for each in wanted], np.intp)


def _reordered(places: Indices, *arrays: tuple[np.ndarray, int]) -> list[np.ndarray]:
    """Each array, along the axis that is given with it. NEW picks the zeros that are added at the end."""
    return [
        np.concatenate(
            [array, np.zeros_like(array, shape=(*array.shape[:axis], 1, *array.shape[axis + 1 :]))], axis
        ).take(places, axis)
        for array, axis in arrays
    ]
