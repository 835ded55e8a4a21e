"""Accumulates each pair's clues, window after window, into the log odds that this person carries this phone.

A running sum would count a slow FTM error many times over, and would not know when to forget. A small
LSTM learns both. It is trained in `vitag_tools.lab.training.evidence`; this is the same arithmetic in NumPy.
"""

from __future__ import annotations

import numpy as np

from vitag_edge.association.pairs import PairMemory
from vitag_edge.association.window import Window
from vitag_engines.signature import Floats, Mask

LOG_ODDS_SCALE = 4.0
MAX_LOG_ODDS = 25.0
BLOCK = 512  # pairs at a time, so that the gates stay in the processor's cache
MAX_CELL = 50.0  # keeps a pair that lasts for hours within what training has seen


class Evidence:
    def __init__(self, weights: dict[str, Floats]) -> None:
        def part(name: str) -> Floats:
            return np.ascontiguousarray(weights[f"evidence.{name}"].T)

        self._read, self._read_bias = part("read.weight"), part("read.bias")
        self._mix, self._mix_bias = part("mix.weight"), part("mix.bias")
        self._judge, self._judge_bias = part("judge.weight")[:, 0], part("judge.bias")
        self._width = width = len(part("lstm.weight_hh_l0"))
        # sigmoid(x) = (1 + tanh(x / 2)) / 2, so with these halves one tanh serves all four gates.
        halves = np.array([0.5, 0.5, 1, 0.5], np.float32)[:, None, None]
        gates = np.vstack([part("lstm.weight_ih_l0"), part("lstm.weight_hh_l0")])
        self._gates = np.ascontiguousarray(halves * gates.reshape(-1, 4, width).transpose(1, 0, 2))
        self._gate_bias = halves * (part("lstm.bias_ih_l0") + part("lstm.bias_hh_l0")).reshape(4, 1, width)
        self._memory = PairMemory(2 * width, np.float32)

    def weigh(self, window: Window, clues: Floats, awake: Mask) -> Floats:
        """[N, M] log odds against the two having nothing to do with each other. Only pairs that are awake change."""
        pairs = clues.shape[:2]
        before = self._memory.recall(window).reshape(-1, 2 * self._width)
        clues, after = clues.reshape(-1, clues.shape[2]), np.empty_like(before)
        for start in range(0, len(before), BLOCK):
            block = slice(start, start + BLOCK)
            self._step(clues[block], before[block], after[block])
        resting = ~awake.ravel()
        after[resting] = before[resting]
        self._memory.keep(window, after.reshape(*pairs, 2 * self._width))
        mixed = np.maximum(after[:, : self._width] @ self._mix + self._mix_bias, 0)
        log_odds = LOG_ODDS_SCALE * (mixed @ self._judge + self._judge_bias)
        return log_odds.clip(-MAX_LOG_ODDS, MAX_LOG_ODDS).reshape(pairs)

    def _step(self, clues: Floats, before: Floats, after: Floats) -> None:
        """A row of memory is the LSTM's output and then its cell."""
        width = self._width
        read = np.maximum(clues @ self._read + self._read_bias, 0)
        gates = np.concatenate([read, before[:, :width]], axis=1) @ self._gates
        gates += self._gate_bias
        admit, retain, news, show = np.tanh(gates, out=gates)
        after[:, width:] = cell = (0.5 * ((1 + retain) * before[:, width:] + (1 + admit) * news)).clip(
            -MAX_CELL, MAX_CELL
        )
        after[:, :width] = 0.5 * (1 + show) * np.tanh(cell)
