"""What the two published networks share: the scaling of their inputs, and how they are fed."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from vitag_engines.signature import Floats
from vitag_tools.lab.paper.sequence import Indices
from vitag_tools.lab.training.recipe import seed_torch

BATCH = 32
AT_ONCE = 512  # windows, when only predicting


@dataclass(frozen=True)
class Scale:
    """From a recording's units to a network's."""

    mean: Floats | float = 0.0
    spread: Floats | float = 1.0

    @classmethod
    def standardising(cls, values: Floats) -> Scale:
        """Zero mean and unit variance for each feature, over the steps that are not blank."""
        values = values[values.any(axis=-1)].astype(np.float64)
        return cls(values.mean(axis=0), np.maximum(values.std(axis=0), 1e-2)) if len(values) else cls()

    def apply(self, windows: Floats) -> Tensor:
        """[batch, K, F] to [K, batch, F]."""
        return torch.from_numpy(((windows - self.mean) / self.spread).astype(np.float32)).transpose(0, 1)

    def undo(self, output: Tensor) -> Floats:
        return (output.transpose(0, 1).numpy() * self.spread + self.mean).astype(np.float32)


def start_training(seed: int) -> Generator:
    seed_torch(seed)
    torch.set_flush_denormal(True)  # saturated gates give denormal gradients, whose arithmetic is very slow
    return np.random.default_rng(seed)


def batches(count: int, rng: Generator) -> Iterator[Indices]:
    """Epoch after epoch, each in a new order."""
    while True:
        yield from np.array_split(rng.permutation(count), max(1, count // BATCH))


def pieces(windows: Floats) -> list[Floats]:
    return np.array_split(windows, len(windows) // AT_ONCE + 1)
