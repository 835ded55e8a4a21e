"""What the graphs last gave for each track, phone and pair, following them as they come and go."""

from __future__ import annotations

import numpy as np

from vitag_engines.signature import SCORES, Floats, Mask, Outputs, shape_of


class PairTable:
    def __init__(self) -> None:
        self.outputs = Outputs(*(np.zeros(shape_of(name, 0, 0), np.float32) for name in Outputs._fields))
        self.scored: Mask = np.zeros((0, 0), bool)  # false for a pair that is newer than the last step
        self._track_ids: list[int] = []
        self._phone_ids: list[int] = []

    @property
    def scores(self) -> dict[str, Floats]:
        return SCORES.split(self.outputs.scores)

    def align(self, track_ids: list[int], phone_ids: list[int]) -> bool:
        """Put the rows and columns in this order, with zeros for newcomers. True if anything moved."""
        if (track_ids, phone_ids) == (self._track_ids, self._phone_ids):
            return False
        track_code, phone_code, scores, state = self.outputs
        if track_ids != self._track_ids:
            moved = _reordered(self._track_ids, track_ids, (track_code, 1), (scores, 1), (state, 1), (self.scored, 0))
            track_code, scores, state, self.scored = moved
        if phone_ids != self._phone_ids:
            moved = _reordered(self._phone_ids, phone_ids, (phone_code, 1), (scores, 2), (state, 2), (self.scored, 1))
            phone_code, scores, state, self.scored = moved
        self.outputs = Outputs(track_code, phone_code, scores, state)
        self._track_ids, self._phone_ids = track_ids, phone_ids
        return True

    def keep(self, outputs: Outputs, held: Mask) -> None:
        """The pairs of the phones that are `held` [M] stay as they were."""
        outputs.scores[..., held] = self.outputs.scores[..., held]
        outputs.next_state[..., held] = self.outputs.next_state[..., held]
        self.outputs, self.scored = outputs, self.scored | ~held


def _reordered(held: list[int], wanted: list[int], *arrays: tuple[np.ndarray, int]) -> list[np.ndarray]:
    """Each array, along the axis that is given with it."""
    places = {each: place for place, each in enumerate(held)}
    index = np.array([places.get(each, len(held)) for each in wanted], np.intp)
    return [np.insert(array, len(held), 0, axis).take(index, axis) for array, axis in arrays]
