"""Accumulates a pair's features, step after step, into the log-likelihood ratio that this track carries this phone.

A running sum would count a slow FTM error many times over, and would not know when to forget. A small LSTM learns
both. It never sees the pole's step lag, which a second head adds afterwards: so the pole can check that lag against
scores that did not need it, and a better estimate counts at once.
"""

from __future__ import annotations

import torch
from torch import Tensor, nn

from vitag_engines.networks.layers import Phasor, join, log1p, perceptron, split_columns
from vitag_engines.networks.pair_features import FEATURES, LAG_SPANS, pair_features
from vitag_engines.signature import NEW, PAIR_STATE, SCORE_WIDTH, SCORES

READ_WIDTH, JUDGE_WIDTH = 64, 20
LOG_ODDS_SCALE, MAX_LOG_ODDS = 4.0, 25.0
MAX_CELL = 50.0  # keeps a pair that lasts for hours within what training has seen


class TrackScore(nn.Module):
    temper: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.read = nn.Linear(FEATURES.size, READ_WIDTH)
        self.lstm = nn.LSTM(READ_WIDTH, SCORE_WIDTH)
        self.mix, self.lag_free = nn.Linear(SCORE_WIDTH, JUDGE_WIDTH), nn.Linear(JUDGE_WIDTH, 1)
        self.with_lag = perceptron(JUDGE_WIDTH + 3 * LAG_SPANS + 1, 24, 1)
        self.register_buffer("temper", torch.tensor([0.8, 0.0]))  # the scale and the shift that make p honest
        with torch.no_grad():
            # Start with memories of every length from 2 to 100 steps.
            memory = torch.linspace(0.7, 4.6, SCORE_WIDTH)
            self.lstm.get_parameter("bias_ih_l0")[: 2 * SCORE_WIDTH] = torch.cat([-0.7 * memory, memory])

    def judge(self, hidden: Tensor, step_lags: Tensor, lag_prior: Tensor) -> Tensor:
        """[2, P]: the log odds with the pole's step lag and without. `hidden` is [P, ...], and the others [..., P]."""
        mixed, prior = self.mix(hidden).relu(), Phasor(*lag_prior.split(1))
        lags, trust = Phasor(*step_lags.split(LAG_SPANS)), prior.length()
        off, strength = lags.unit(0.1).against(prior.unit()), log1p(lags.length())
        about_lag = torch.cat([off.x, off.x * strength, off.y.abs() * strength, -(1.02 - trust).log() / 2])
        lag_free, by_lag = self.lag_free(mixed).T, self.with_lag(torch.cat([mixed, about_lag.T], 1)).T
        return LOG_ODDS_SCALE * torch.cat([lag_free + trust * by_lag, lag_free])

    def forward(
        self,
        track_code: Tensor,
        phone_code: Tensor,
        comparison: Tensor,
        track_from: Tensor,
        phone_from: Tensor,
        lag_prior: Tensor,
        phone_elapsed_s: Tensor,
        state: Tensor,
    ) -> tuple[Tensor, Tensor]:
        """One step for all pairs. The features have a row each, and the state and the network a row for each pair."""
        tracks = track_code.shape[1]
        state, waiting = (_rearranged(state, rows, phone_from) for rows in (track_from[:tracks], track_from[tracks:]))
        pairs, before = state.shape[:2], split_columns(PAIR_STATE, state.flatten(0, 1))

        def by_pair(rows: Tensor) -> Tensor:
            return rows.flatten(1).transpose(0, 1)

        def by_row(values: Tensor) -> Tensor:
            return values.transpose(0, 1).reshape(values.shape[1], *pairs)

        codes, dt = (track_code[:, :, None], phone_code[:, None]), phone_elapsed_s[None, None]
        sums = by_row(before["sums"])
        found = pair_features(*codes, comparison, dt, lambda decay, increment: decay * sums + increment)
        read = self.read(by_pair(found.features)).relu()
        _, (hidden, cell) = self.lstm(read[None], (before["hidden"][None], before["cell"][None]))
        lag_prior, awake = lag_prior[:, :, None] + 0 * found.ceiling, (found.awake * dt > 0).float()
        log_odds = self.judge(hidden[0], found.step_lags.flatten(1), lag_prior.flatten(1)).reshape(2, *pairs)
        log_odds = _either(awake, log_odds, by_row(before["log_odds"]))
        stepped = {"hidden": hidden[0], "cell": cell[0].clamp(-MAX_CELL, MAX_CELL)}
        after = {name: _either(by_pair(awake), values, before[name]) for name, values in stepped.items()}
        after |= {"sums": by_pair(found.sums), "log_odds": by_pair(log_odds)}

        scale, shift = self.temper
        log_odds = (scale * log_odds + shift).clamp(-MAX_LOG_ODDS, MAX_LOG_ODDS)
        with_lag, lag_free = (torch.minimum(log_odds, found.ceiling) - found.penalty).split(1)
        step_lag = torch.cat([side[-1:] for side in found.step_lags.split(LAG_SPANS)])
        scores = {"log_odds": with_lag, "lag_free_log_odds": lag_free, "step_lag": step_lag}
        # Joined last, since a graph that ends by reshaping copies its output.
        after = {name: values.reshape(*pairs, values.shape[1]) for name, values in after.items()}
        return join(SCORES, scores), torch.cat([join(PAIR_STATE, after, 2), waiting])


def _rearranged(state: Tensor, track_from: Tensor, phone_from: Tensor) -> Tensor:
    state = state.index_select(0, track_from.relu().int()).index_select(1, phone_from.relu().int())
    return state * ((track_from > NEW).float()[:, None] * (phone_from > NEW).float())[:, :, None]


def _either(flag: Tensor, if_one: Tensor, if_zero: Tensor) -> Tensor:
    """ONNX Runtime's Where takes twice as long."""
    return if_zero + flag * (if_one - if_zero)
