"""Trains the network that `vitag_edge.association.evidence` runs."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn.functional import softplus

from vitag_edge.association.clues import CLUES
from vitag_edge.association.evidence import LOG_ODDS_SCALE
from vitag_tools.lab.training.descent import Descent
from vitag_tools.lab.training.examples import NOBODY, PairExamples

READ_WIDTH, WIDTH = 48, 32
SCENES_A_STEP = 3
# A scene in a mirror is as likely as the scene itself, and only these clues change sign.
UNSIGNED = ("where_miss", "where_spread")
MIRROR = torch.tensor([-1.0 if "left" in name and not name.startswith(UNSIGNED) else 1.0 for name in CLUES])


class EvidenceNetwork(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.read = nn.Linear(len(CLUES), READ_WIDTH)
        self.lstm = nn.LSTM(READ_WIDTH, WIDTH)
        self.mix, self.judge = nn.Linear(WIDTH, WIDTH // 2), nn.Linear(WIDTH // 2, 1)
        with torch.no_grad():
            # Start with memories of every length from 2 to 150 windows.
            memory = torch.linspace(0.7, 5.0, WIDTH)
            self.lstm.get_parameter("bias_ih_l0")[: 2 * WIDTH] = torch.cat([-0.7 * memory, memory])

    def forward(self, clues: Tensor, lengths: Sequence[int]) -> Tensor:
        """Log odds at each step, for runs laid end to end."""
        read = self.read(clues).relu()
        sizes = np.array(lengths)
        starts, pieces, places = np.cumsum(sizes) - sizes, [], []
        # Runs of like length go through together, so that little is spent on padding.
        bands = np.ceil(np.log(np.maximum(sizes, 32)) / np.log(2.2))
        for band in np.unique(bands):
            runs = bands == band
            offsets = np.arange(sizes[runs].max())[:, None]
            steps, real = torch.from_numpy(starts[runs] + np.minimum(offsets, sizes[runs] - 1)), offsets < sizes[runs]
            hidden = self.lstm(read.index_select(0, steps.ravel()).view(*steps.shape, -1))[0]
            pieces.append(self.judge(self.mix(hidden).relu())[..., 0][torch.from_numpy(real)])
            places.append(steps[torch.from_numpy(real)])
        return LOG_ODDS_SCALE * torch.zeros(len(clues)).index_copy(0, torch.cat(places), torch.cat(pieces))


def matching_loss(log_odds: Tensor, scene: PairExamples) -> Tensor:
    """The true matching should beat each of its neighbours: one pair dropped, or one false pair forced in.

    Each term is an exact conditional likelihood under the distribution that `assign` assumes.
    """
    log_odds = log_odds.index_select(0, torch.from_numpy(scene.awake.cumsum() - 1))  # a pair at rest keeps its own
    rivals = torch.from_numpy(scene.rivals).long()
    own, theirs, leftover = torch.cat([log_odds, torch.zeros(1)])[rivals].T
    forced = log_odds - own - theirs + softplus(leftover) * (rivals[:, 2] != NOBODY)
    losses = softplus(torch.where(torch.from_numpy(scene.true), -log_odds, forced))
    return (losses * torch.from_numpy(scene.weight)).sum()


def scenes_loss(network: EvidenceNetwork, scenes: Sequence[PairExamples], clues: Tensor, remember: bool) -> Tensor:
    lengths = [length for scene in scenes for length in scene.lengths] if remember else [1] * len(clues)
    log_odds = network(clues, lengths).split([len(scene.clues) for scene in scenes])
    return torch.stack([matching_loss(*each) for each in zip(log_odds, scenes, strict=True)]).sum()


def fit_evidence(
    network: EvidenceNetwork,
    scenes: Sequence[PairExamples],
    steps: int,
    rate: float,
    rng: Generator,
    advance: Callable[[float], None],
    remember: bool = True,
) -> None:
    """Without `remember` every window stands alone, which is for the ablation."""
    torch.set_flush_denormal(True)  # gradients fade over long runs, and denormal arithmetic is very slow
    descent = Descent(network, steps, rate, advance)
    usual_steps = SCENES_A_STEP * np.mean([scene.true.sum() + 1 for scene in scenes])
    for _ in range(steps):
        batch = [scenes[index] for index in rng.integers(len(scenes), size=SCENES_A_STEP)]
        clues = torch.cat([torch.from_numpy(scene.clues).float() * MIRROR ** int(rng.integers(2)) for scene in batch])
        descent.step(scenes_loss(network, batch, clues, remember) / usual_steps)
