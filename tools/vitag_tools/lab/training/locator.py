"""The X-Translator's phone-to-camera path, whose answers `vitag_edge.association.whereabouts` reads."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor, nn

from vitag_edge.association.whereabouts import FREEDOM
from vitag_engines.signature import GUESSES, TRAIL_FEATURES, TRAIL_S, WHEREABOUTS, WHEREABOUTS_ROWS
from vitag_tools.lab.training.descent import Descent
from vitag_tools.lab.training.examples import TrailExamples

WIDTH = 48
BATCH = 256
COURSE_WEIGHT = 3.0

# Typical sizes, which bring every input near one.
SIZES = {
    "walked_ahead_s": 8,
    "walked_left_s": 4,
    "cadence_hz": 2,
    "handling": 0.3,
    "ranges": 3,
    "further_m": 5,
    "recent_range_m": 10,
    "rise_m": 3,
}
SCALES = torch.tensor([SIZES.get(name, 1.0) for name in TRAIL_FEATURES])
# A walk in a mirror is as likely as the walk itself.
MIRROR = torch.tensor([-1.0 if "left" in name else 1.0 for name in TRAIL_FEATURES])
MIRROR_SEEN = torch.tensor([-1.0 if "left" in name else 1.0 for name in (*WHEREABOUTS, "ahead", "left")])[:, None]


class Locator(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.read = nn.Linear(len(TRAIL_FEATURES), WIDTH)
        self.lstm = nn.LSTM(WIDTH, WIDTH)
        self.mix = nn.Linear(WIDTH, 2 * WIDTH)
        self.guess = nn.Linear(2 * WIDTH, WHEREABOUTS_ROWS)

    def forward(self, trails: Tensor) -> Tensor:
        """[TRAIL_S, M, TRAIL_FEATURES] to [WHEREABOUTS_ROWS, M]."""
        code = self.lstm(self.read(trails / SCALES).relu())[0][TRAIL_S - 1]
        rows = self.guess(self.mix(code).relu()).transpose(0, 1)
        chance, range_m, motion, spread, course = rows.split(
            [GUESSES, GUESSES, (len(WHEREABOUTS) - 1) * GUESSES, len(WHEREABOUTS) * GUESSES, 2]
        )
        range_m = trails[TRAIL_S - 1, :, TRAIL_FEATURES.index("recent_range_m")] + 2 * range_m
        return torch.cat([chance.log_softmax(dim=0), range_m, motion, nn.functional.softplus(spread) + 0.04, course])

    def loss(self, trails: Tensor, seen: Tensor) -> Tensor:
        """How unlikely the guesses make what the camera saw, and the squared error of the course."""
        rows, size = self(trails), len(WHEREABOUTS)
        log_chance, mean, spread = rows[:-2].view(-1, GUESSES, rows.shape[1]).split([1, size, size])
        surprise = (FREEDOM + 1) / 2 * torch.log1p(((seen[:size, None] - mean) / spread) ** 2 / FREEDOM) + spread.log()
        miss = (seen[size:].nan_to_num() - rows[-2:]) * seen[size:].isfinite()
        return (COURSE_WEIGHT * (miss**2).sum(dim=0) - (log_chance[0] - surprise.sum(dim=0)).logsumexp(dim=0)).mean()


def fit_locator(
    network: Locator, examples: TrailExamples, steps: int, rate: float, advance: Callable[[float], None]
) -> None:
    trails, seen = torch.from_numpy(examples.trails), torch.from_numpy(examples.seen)
    descent = Descent(network, steps, rate, advance)
    for step in range(steps):
        batch, mirrored = torch.randint(trails.shape[1], (BATCH,)), step % 2
        descent.step(network.loss(trails[:, batch] * MIRROR**mirrored, seen[:, batch] * MIRROR_SEEN**mirrored))
