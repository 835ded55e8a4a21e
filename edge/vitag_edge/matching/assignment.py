"""One phone to one person at most, with "no phone" and "not in view" as ordinary answers."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from vitag_engines.backend import Floats, Mask


class Pair(NamedTuple):
    person: int
    phone: int
    p: float
    p_place: float  # that the phone is with this person or with someone right beside them


def assign(log_odds: Floats, beside: Mask) -> list[Pair]:
    """The likeliest matching of [people, phones], and for each pair the chance that it is right.

    `beside` is [people, people]: who stands so near whom that an alert would be right for either.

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
    takers = spare_people[:, None] * odds[:, phones]  # a spare person takes b's phone
    filled = 1 + takers.sum(axis=0)  # or nobody does

    # Every cycle through a ends with someone else, or nobody, holding a's phone.
    to_pairs = (moves + moves @ moves + np.outer(leaves, filled)) * moves.T
    to_spares = leaves + moves @ leaves
    total = 1 + to_pairs.sum(axis=1) + to_spares * filled
    near = 1 + (to_pairs * beside[people][:, people]).sum(axis=1) + to_spares * (takers * beside[:, people]).sum(axis=0)
    columns = people, phones, 1 / total, near / total
    return [Pair(*row) for row in zip(*(column.tolist() for column in columns), strict=True)]
