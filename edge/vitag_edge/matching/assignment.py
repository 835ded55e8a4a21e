"""One phone to one person at most, with "no phone" and "not in view" as ordinary answers."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from vitag_engines.backend import Floats


class Pair(NamedTuple):
    person: int
    phone: int
    p: float


def assign(log_odds: Floats) -> list[Pair]:
    """The likeliest matching of [people, phones], and for each pair the chance that it is right.

    A matching's weight is the product of its pairs' odds. Each other way to explain a pair is a cycle: its
    person takes another pair's phone, whose person takes another's, and so on back. An extra node stands for
    everyone unmatched. Cycles of two and three nodes hold nearly all the weight, and unlike belief
    propagation they leave two companions at an even chance.
    """
    log_odds = np.where(np.isfinite(log_odds), log_odds, -np.inf).astype(np.float64)
    people, phones = linear_sum_assignment(np.maximum(log_odds, 0), maximize=True)
    likely = log_odds[people, phones] > 0
    people, phones = people[likely], phones[likely]

    odds = np.exp(log_odds)
    spare_people, spare_phones = np.ones(odds.shape[0]), np.ones(odds.shape[1])
    spare_people[people] = spare_phones[phones] = 0
    own, rows = odds[people, phones], odds[people]
    moves = rows[:, phones] / own[:, None]  # [a, b]: a's person takes b's phone
    np.fill_diagonal(moves, 0)
    leaves = (1 + rows @ spare_phones) / own  # a's person takes a spare phone, or none
    filled = 1 + spare_people @ odds[:, phones]  # b's phone goes to a spare person, or to nobody

    among_pairs = ((moves + moves @ moves) * moves.T).sum(axis=1)
    through_spares = leaves * filled + filled * (moves @ leaves) + leaves * (filled @ moves)
    chance = 1 / (1 + among_pairs + through_spares)
    return [Pair(*row) for row in zip(people.tolist(), phones.tolist(), chance.tolist(), strict=True)]
