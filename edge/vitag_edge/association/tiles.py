"""When each phone's pairs are stepped, and their state between steps.

Phones are stepped in tiles, by their rows in the history. In a small scene all tiles go together. In a crowd they take
turns, one in each slot, so that no frame does all the work. The graphs are told the time between steps. In the fullest
crowds a step also leaves out some tracks, whose pairs keep their scores until their turn.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import numpy as np

from vitag_edge.association.assignment import Indices
from vitag_edge.limits import MAX_PHONES
from vitag_engines.signature import NEW, NO_STATE, SLOT_S, TILE_PHONES, Floats, State

STEP_SLOTS = 2  # the fewest between a tile's steps
CROWD_PAIRS, PAIRS_A_PHONE = 8192, 16  # each phone counts as so many more pairs, for its own encoding
MOST_STEP_PAIRS = 144 * TILE_PHONES  # with fewer, phones that cannot range were matched less often in simulation
HIDDEN_AFTER_S = 0.35
LONGEST_STEP_S = 0.6


@dataclass
class Tile:
    state: State = field(default_factory=lambda: NO_STATE)
    track_ids: list[int] = field(default_factory=list)  # of the state's rows; those that have waited longest are last
    phone_ids: list[int] = field(default_factory=list)
    stepped_slot: int = -STEP_SLOTS

    def keep(self, state: State, track_ids: list[int], phone_ids: list[int]) -> None:
        if all(state.shape):
            self.state, self.track_ids, self.phone_ids = state, track_ids, phone_ids
        else:
            self.clear()

    def clear(self) -> None:
        self.state, self.track_ids, self.phone_ids = NO_STATE, [], []


def elapsed_s(since_slot: int, slot: int) -> float:
    return min((slot - since_slot) * SLOT_S, LONGEST_STEP_S)


def choose_tracks(state_rows: Indices, marginals: Floats, unseen_s: Floats) -> tuple[Indices, Indices]:
    """The tracks for a tile's step, and those whose state waits. `marginals` are those with the tile's phones.

    Half are the likeliest to carry one of them, so that no match or close rival waits. Then come new tracks, and
    then those in sight that have waited longest.
    """
    tracks, most = len(state_rows), MOST_STEP_PAIRS // max(marginals.shape[1], 1)
    if tracks <= most:
        return np.arange(tracks), np.arange(0)
    best, new = marginals.max(axis=1), state_rows == NEW
    likely = best > np.sort(best)[-1 - most // 2]
    waiting, stepped = np.split(np.lexsort((state_rows, unseen_s < HIDDEN_AFTER_S, new, likely)), [-most])
    waiting = waiting[~new[waiting]]
    return stepped, waiting[state_rows[waiting].argsort()]


class Tiles:
    def __init__(self) -> None:
        self.crowd_pairs: float = CROWD_PAIRS
        self.stepped_slot = -STEP_SLOTS  # of any tile
        self._frame_slot = -STEP_SLOTS
        self._tiles = [Tile() for _ in range(math.ceil(MAX_PHONES / TILE_PHONES))]

    def due(self, slot: int, tracks: int, phone_rows: list[int]) -> list[tuple[Tile, Indices]]:
        """With the columns of its phones. One with none stands in for all, as the tracks still need encoding."""
        crowd = (tracks + PAIRS_A_PHONE) * len(phone_rows) > self.crowd_pairs
        slots, self._frame_slot = slot - self._frame_slot, slot
        if slot - self.stepped_slot < (1 if crowd else STEP_SLOTS):
            return []
        numbers = np.array(phone_rows, np.intp) // TILE_PHONES
        tiles = [(tile, np.flatnonzero(numbers == number)) for number, tile in enumerate(self._tiles)]
        for tile, columns in tiles:
            if not len(columns):
                tile.clear()  # no step would replace what it holds of the phones that have gone
        tiles = sorted((each for each in tiles if len(each[1])), key=lambda each: each[0].stepped_slot) or tiles[:1]
        if not crowd:
            return tiles
        turns = tiles[:slots]  # a slow camera's frame has several slots' turns
        return [each for each in turns if slot - each[0].stepped_slot >= STEP_SLOTS]
