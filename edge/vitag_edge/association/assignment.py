"""One phone to one track at most, with "no phone" and "not in view" as ordinary answers.

A matching's weight is the product of its pairs' odds, and a pair's marginal is the share of all the weight that lies
in matchings with that pair. The sum is exact within each cluster of tracks and phones that compete for each other.
"""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from vitag_engines.signature import Floats

MAX_LOG_ODDS = 40.0
SCALING_ROUNDS = 12
NEGLIGIBLE = 2e-3  # a pair whose rough marginal is below this joins no two clusters
CUTS = NEGLIGIBLE * 2.0 ** np.arange(10)  # the last is over 1, and leaves no pair
MAX_EXACT = 8  # tracks or phones in a cluster, whichever are fewer: the sum takes 2 to this power
UNCLUSTERED = 6  # with no more than this of either, the whole sum costs less than finding clusters

Indices = NDArray[np.intp]


class Pair(NamedTuple):
    track: int
    phone: int
    p: float


class Assignment(NamedTuple):
    pairs: list[Pair]  # the likeliest matching, however unsure
    marginals: Floats  # [N, M]. What a column lacks of 1 is the chance that the phone is with nobody in view.


def assign(log_odds: Floats) -> Assignment:
    log_odds = np.where(log_odds < np.inf, np.minimum(log_odds, MAX_LOG_ODDS), -np.inf)
    marginals, likely = _marginals(np.exp(log_odds).astype(np.float64)), log_odds > 0  # products of odds need the range
    tracks, phones = np.flatnonzero(likely.any(axis=1)), np.flatnonzero(likely.any(axis=0))
    rows, columns = linear_sum_assignment(np.maximum(log_odds[tracks][:, phones], 0), maximize=True)
    best = tracks[rows], phones[columns]
    kept = (each[likely[best]].tolist() for each in (*best, marginals[best]))
    return Assignment(list(map(Pair, *kept)), marginals)


def rough_marginals(odds: Floats) -> tuple[Floats, Floats]:
    """Sinkhorn's scales u [N] and v [M]. u odds v is softer than the true marginals, and so misses no rival."""
    u, v = (1 / np.sqrt(1 + odds.max(axis=axis, initial=0)) for axis in (1, 0))
    for _ in range(SCALING_ROUNDS):
        u = 1 / (1 + odds @ v)
        v = 1 / (1 + u @ odds)
    return u, v


def _marginals(odds: Floats) -> Floats:
    if min(odds.shape) <= UNCLUSTERED:
        return _exact(odds[None])[0]
    u, v = rough_marginals(odds)
    of_tracks, of_phones = _clusters(u[:, None] * odds * v)
    rows, columns = np.divmod(np.flatnonzero(of_tracks[:, None] == of_phones), len(v))

    # To a cluster, a partner outside it is one more way to stay unmatched.
    outside = odds.copy()
    outside[rows, columns] = 0
    track_free, phone_free = 1 + outside @ v, 1 + u @ outside
    inside = odds[rows, columns] / (track_free[rows] * phone_free[columns])
    of_row, of_column = np.bincount(rows, inside)[rows], np.bincount(columns, inside)[columns]
    exact = inside / (1 + of_row + of_column - inside)  # which it is, for a cluster with one track or one phone
    heights, widths = np.bincount(columns)[columns], np.bincount(rows)[rows]  # of each pair's cluster
    in_order = np.argsort(of_tracks[rows], kind="stable")
    for height, width in set(zip(heights.tolist(), widths.tolist(), strict=True)):
        if min(height, width) > 1:
            pairs = in_order[((heights == height) & (widths == width))[in_order]]
            exact[pairs] = _exact(inside[pairs].reshape(-1, height, width)).ravel()

    marginals = outside
    marginals *= np.outer(u, np.maximum(1 - np.bincount(columns, exact, len(v)), 0) / phone_free)
    marginals[rows, columns] = exact
    return marginals


def _clusters(rough: Floats) -> tuple[Indices, Indices]:
    """A label for each track and for each phone. A cluster that is too large falls apart at its weakest pairs.

    The graph is cut at every one of CUTS at once, as copies side by side. Each member takes its first small cluster.
    """
    tracks, size = len(rough), sum(rough.shape)
    pairs = np.flatnonzero(rough > NEGLIGIBLE)
    cuts, kept = np.nonzero(rough.take(pairs) > CUTS[:, None])
    rows, columns = (np.divmod(pairs[kept], rough.shape[1]) + cuts * size).astype(np.int32)
    starts = rows.searchsorted(np.arange(len(CUTS) * size + 1)).astype(np.int32)
    graph = csr_array((np.ones(len(rows)), tracks + columns, starts), shape=(len(starts) - 1,) * 2)
    count, labels = connected_components(graph, directed=False)
    labels = labels.reshape(len(CUTS), size)
    members = (np.bincount(side.ravel(), minlength=count) for side in (labels[:, :tracks], labels[:, tracks:]))
    labels = labels[(np.minimum(*members) <= MAX_EXACT)[labels].argmax(axis=0), np.arange(size)]
    return labels[:tracks], labels[tracks:]


def _exact(odds: Floats) -> Floats:
    """Of clusters [K, N, M]. Forward and backward over the rows, where a state is the set of columns that are taken."""
    count, height, width = odds.shape
    if width > height:
        return _exact(odds.transpose(0, 2, 1)).transpose(0, 2, 1)
    if width <= 1:
        return odds / (1 + odds.sum(axis=1, keepdims=True))
    toggled, taken = _subsets(width)
    forward, free = [np.eye(1, len(toggled)).repeat(count, 0)], 1 - taken
    for row in range(height - 1):
        forward.append(forward[-1] + ((forward[-1][:, toggled] * taken) @ odds[:, row, :, None])[..., 0])
    backward, weights = np.ones((count, len(toggled))), np.empty_like(odds)
    for row in reversed(range(height)):
        onward = backward[:, toggled] * free * odds[:, row, None]
        weights[:, row, None] = forward[row][:, None] @ onward
        backward = backward + onward.sum(axis=2)
    return weights / backward[:, :1, None]


@cache
def _subsets(columns: int) -> tuple[Indices, Floats]:
    """[sets, columns]: each set with each column toggled, and whether it holds that column."""
    sets, bits = np.arange(1 << columns)[:, None], 1 << np.arange(columns)
    return sets ^ bits, (sets & bits > 0).astype(float)
