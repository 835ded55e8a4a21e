"""Makes p honest. The track score is trained with every other pair known, so alone it is too sure."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from vitag_edge.association.assignment import assign
from vitag_engines.networks.export import Networks
from vitag_engines.signature import Floats, Mask, TrackNow
from vitag_tools.lab.training.examples import Examples
from vitag_tools.lab.training.runs import runs_of
from vitag_tools.lab.training.score import score_scene

EVERY_STEPS = 15
MOST_SHIFT = 0.1  # more would overrule the prior, which is all that guards against phones out of view


class Moment(NamedTuple):
    """All pairs at one step, each [N, M]."""

    log_odds: Floats  # untempered
    ceiling: Floats
    added: Floats
    true: Mask
    seen: Mask

    def marginals(self, scale: float, shift: float) -> Floats:
        return assign(np.minimum(scale * self.log_odds + shift, self.ceiling) + self.added).marginals


def moments_of(networks: Networks, examples: Examples) -> list[Moment]:
    if not (runs := runs_of(networks, examples)):
        return []
    moments, seen = [], TrackNow(*examples.track_now.T).unseen_s[runs.track] == 0
    true = examples.track_phone[runs.track] == runs.phone
    log_odds = score_scene(networks.track_score, runs, np.random.default_rng(len(runs.run)))[:, 0].numpy()
    steps, columns = examples.track_step[runs.track], (log_odds, runs.ceiling, runs.prior - runs.penalty)
    for step in np.unique(steps)[::EVERY_STEPS]:
        pairs = np.flatnonzero(steps == step)
        grid = pairs[np.lexsort((runs.phone[pairs], runs.track[pairs]))].reshape(len(set(runs.track[pairs])), -1)
        moments.append(Moment._make(each[grid] for each in (*columns, true, seen)))
    return moments


def fit_temper(moments: Sequence[Moment]) -> tuple[float, float]:
    """The scale and the shift under which the marginals best predict the truth, on scenes that were not trained on."""

    def log_loss(temper: Floats) -> float:
        total = 0.0
        for each in moments:
            p = each.marginals(*temper).clip(0.5, 0.999)  # only what might become a match matters
            total -= np.log(np.where(each.true, p, 1 - p)[each.seen]).sum()
        return total

    simplex = [(0.9, MOST_SHIFT), (0.8, MOST_SHIFT), (0.9, -0.2)]
    options = {"initial_simplex": simplex, "maxfev": 12}
    scale, shift = minimize(
        log_loss, simplex[0], method="Nelder-Mead", bounds=[(0.5, 1), (-1, MOST_SHIFT)], options=options
    ).x
    return float(scale), float(shift)
