"""The odds that a track carries a given phone, before anything is known of how either moves.

Of N tracks a share q carry a phone, and F phones belong to nobody in view. One more pair then has the odds

    q / ((1 - q) F)

so that the more phones are about, the better a pair must fit. Phones that range and phones that do not are counted
apart: a crowd of browsers indoors explains nothing that a ranging phone does. The pole estimates each q as it goes.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from vitag_edge.phones.phone import Phone
from vitag_engines.signature import Floats, Mask

USUAL_SHARE = 0.3
USUAL_SHARE_WORTH_S, MEMORY_S = 60.0, 900.0  # both in seconds of one track
MOST_IN_VIEW = 0.8  # of the phones; nor do more than this share of people carry one
RANGING_FOR_S = 5.0
ABOUT_FOR_S = 60.0  # after its last step. A phone on a desk can be taken for nobody, and is not counted.


class Population(NamedTuple):
    ranging: Mask  # [M]
    about: Mask


def population_of(phones: Sequence[Phone], now_s: float) -> Population:
    return Population(
        np.array([phone.heard_s - phone.ranged_s < RANGING_FOR_S for phone in phones], bool),
        np.array([now_s - phone.walked_s < ABOUT_FOR_S for phone in phones], bool),
    )


class Prior:
    def __init__(self) -> None:
        self._tracks_s = 0.0
        self._carried_s = np.zeros(2)  # by whether the phone ranges

    def log_odds(self, tracks: int, population: Population) -> Floats:
        """[M]"""
        kinds, tracks = population.ranging.astype(int), max(tracks, 1)
        phones = np.bincount(kinds, population.about, minlength=2)
        shares = (self._carried_s + USUAL_SHARE * USUAL_SHARE_WORTH_S) / (self._tracks_s + USUAL_SHARE_WORTH_S)
        shares = np.minimum(shares, MOST_IN_VIEW * np.maximum(phones, 0.5) / tracks)
        without = max(1 - float(shares @ (phones > 0)), 1 - MOST_IN_VIEW)
        return np.log(shares / (without * (1 + phones - shares * tracks)))[kinds]

    def learn(self, marginals: Floats, population: Population, elapsed_s: float) -> None:
        """From the chance of each pair [N, M]. Time with no phone about says nothing of how many are in view."""
        if population.about.any():
            keep = math.exp(-len(marginals) * elapsed_s / MEMORY_S)
            carried = np.bincount(population.ranging.astype(int), marginals.sum(axis=0), minlength=2)
            self._tracks_s = keep * self._tracks_s + len(marginals) * elapsed_s
            self._carried_s = keep * self._carried_s + carried * elapsed_s
