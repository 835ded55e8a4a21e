"""The optimiser that all the networks share."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor, nn

WARM_UP_STEPS = 20


class Optimiser:
    """Muon for the weight matrices and AdamW for the rest, at a rate that falls in a straight line to nothing."""

    def __init__(self, network: nn.Module, steps: int, rate: float, advance: Callable[[float], None]) -> None:
        self._network, self._advance = network, advance
        matrices = [weights for weights in network.parameters() if weights.ndim == 2 and len(weights) > 1]
        rest = [weights for weights in network.parameters() if not any(weights is matrix for matrix in matrices)]
        self._optimisers = [
            torch.optim.Muon(matrices, rate, weight_decay=0.05, momentum=0.9, adjust_lr_fn="match_rms_adamw"),
            torch.optim.AdamW(rest, rate, weight_decay=0, fused=True),
        ]
        self._schedules = [
            torch.optim.lr_scheduler.LambdaLR(each, lambda step: min((step + 1) / WARM_UP_STEPS, 1 - step / steps))
            for each in self._optimisers
        ]

    def step(self, loss: Tensor) -> None:
        self._network.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(self._network.parameters(), 1.0)
        for optimiser, schedule in zip(self._optimisers, self._schedules, strict=True):
            optimiser.step()
            schedule.step()
        self._advance(loss.item())
