"""One phone to one person at most, with "no phone" and "not in view" as ordinary answers."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from vitag_engines.signature import Floats


class Pair(NamedTuple):
    person: int
    phone: int
    p: float


class Assignment(NamedTuple):
    pairs: list[Pair]
    holders: Floats  # [pairs, people]: the chance that each person has the pair's phone. The rest is nobody in view.


def assign(log_odds: Floats) -> Assignment:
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
    takers = spare_people[:, None] * odds[:, phones]  # a spare person takes b's phone
    filled = 1 + takers.sum(axis=0)  # or nobody does

    # Every cycle through a ends with someone else, or nobody, holding a's phone.
    to_pairs = (moves + moves @ moves + np.outer(leaves, filled)) * moves.T
    to_spares = leaves + moves @ leaves
    total = 1 + to_pairs.sum(axis=1) + to_spares * filled
    holders = to_spares[:, None] * takers.T
    holders[:, people] = to_pairs + np.eye(len(people))
    pairs = [Pair(*row) for row in zip(people.tolist(), phones.tolist(), (1 / total).tolist(), strict=True)]
    return Assignment(pairs, holders / total[:, None])
