"""Learns how long after the widest box a phone feels the step, from matches that were made without knowing it.

The lag is an angle of the step. It is part mechanics and part error in the camera's latency. The pole holds a
posterior over it on a grid. Each track adds the likelihood

    L(lag) = 1 - P + sum over phones of  p · vonMises(the pair's own lag - lag)

where p is the pair's marginal by the lag-free score, and P their sum. The prior expects the usual lag, but allows for
any, so two or three clear walkers overturn a wrong `age_s`.
"""

from __future__ import annotations

import numpy as np
from scipy.special import i0

from vitag_edge.association.assignment import NEGLIGIBLE, Indices, rough_marginals
from vitag_edge.protocol import Steps
from vitag_engines.signature import Floats

USUAL_LAG_DEG = 40.0  # 30 by mechanics, and 10 for the quickest trip over Wi-Fi. It has not been measured on people.
# The prior's concentration and its share for "any lag at all", by whether the camera reports its latency.
PRIORS = {True: (6.0, 0.12), False: (1.5, 0.2)}
PERSON_CONCENTRATION = 3.0  # people's own lags lie about 35 degrees around the pole's
STRAY_SHARE = 0.15  # of pairs, whose lag says nothing of the pole's
CLEAR_AT = 6.0  # the length of a pair's phasor, from which its angle is more than noise
TRACKS_KEPT = 31
FEWEST_TO_JUDGE = 3
SURE_AT = 0.9  # the posterior's mean resultant length

GRID_RAD = np.linspace(0, 2 * np.pi, 24, endpoint=False)
_PHASORS = np.exp(1j * GRID_RAD)


class StepLag:
    def __init__(self, past: list[tuple[float, float]]) -> None:
        """`past` is kept up to date: for each track that has gone, its lag in degrees and how far that counts."""
        self._past = past
        self._live: dict[int, complex] = {}  # the same as a phasor, by track id
        self._matched: set[int] = set()
        self._age_known = True

    def prior(self, track_ids: list[int], age_known: bool) -> Floats:
        """[2, N]: each track's `lag_prior`. Its own evidence is left out, or it would confirm itself."""
        self._age_known = age_known
        own = _log_likelihoods(np.array([self._live.get(track_id, 0) for track_id in track_ids], complex))
        resultants = _resultant(self._log_posterior() - own)
        return np.array([resultants.real, resultants.imag], np.float32)

    def learn(self, track_ids: list[int], lag_free_log_odds: Floats, lags: Floats, stepped: Indices) -> None:
        """`lags` [2, N, M] are the pairs' own phasors. Only the phones in `stepped` have anything new to say."""
        for gone in sorted(self._live.keys() - set(track_ids)):
            last = self._live.pop(gone)
            if gone in self._matched:
                self._past.append((round(float(np.angle(last, deg=True)), 1), round(abs(last), 2)))
                del self._past[:-TRACKS_KEPT]
        odds = np.exp(lag_free_log_odds)
        u, v = rough_marginals(odds)
        marginals = u[:, None] * odds[:, stepped] * v[stepped]
        rows, columns = np.nonzero(marginals > NEGLIGIBLE)
        phasors = lags[:, rows, stepped[columns]]
        lengths = np.hypot(*phasors)
        phasors *= marginals[rows, columns] * lengths**3 / (lengths**4 + CLEAR_AT**4)
        x, y = (np.bincount(rows, part, len(track_ids)) for part in phasors)
        # What a track showed at its clearest outlasts a wait, or its walk into the distance.
        best = marginals.max(axis=1, initial=0).tolist()
        for track_id, each, p in zip(track_ids, (x + 1j * y).tolist(), best, strict=True):
            if abs(each) >= abs(self._live.get(track_id, 0)):
                self._live[track_id] = each
            if p > 0.8:
                self._matched.add(track_id)
        self._matched &= self._live.keys()

    @property
    def lag_deg(self) -> float:
        return float(np.angle(_resultant(self._log_posterior()), deg=True))

    @property
    def steps(self) -> Steps:
        """Whether matched people's boxes show their steps, at a steady lag."""
        evidence = self._evidence()
        if abs(evidence.sum()) >= FEWEST_TO_JUDGE / 2 and abs(_resultant(self._log_posterior())) > SURE_AT:
            return "in use"
        return "not seen" if len(self._past) >= 3 * FEWEST_TO_JUDGE else "unchecked"

    def _evidence(self) -> np.ndarray:
        past = [weight * np.exp(1j * np.radians(lag_deg)) for lag_deg, weight in self._past]
        return np.array([*past, *self._live.values()], complex)

    def _log_posterior(self) -> Floats:
        concentration, any_share = PRIORS[self._age_known]
        prior = any_share + (1 - any_share) * _von_mises(np.radians(USUAL_LAG_DEG), concentration)
        return np.log(prior) + _log_likelihoods(self._evidence()).sum(axis=0)


def _von_mises(mean_rad: Floats | float, concentration: float) -> Floats:
    """On the grid, against a uniform density."""
    return np.exp(concentration * np.cos(GRID_RAD - mean_rad)) / i0(concentration)


def _log_likelihoods(evidence: np.ndarray) -> Floats:
    weight = (1 - STRAY_SHARE) * np.minimum(np.abs(evidence), 1)[:, None]
    return np.log(1 - weight + weight * _von_mises(np.angle(evidence)[:, None], PERSON_CONCENTRATION))


def _resultant(log_density: Floats) -> np.ndarray:
    density = np.exp(log_density - log_density.max(axis=-1, keepdims=True))
    return density @ _PHASORS / density.sum(axis=-1)
