"""Fixed layers that the networks share. ONNX has no complex numbers, so phasors are spelt out."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import reduce
from operator import add

import torch
from torch import Tensor, nn

from vitag_engines.signature import MODES, QUANTITIES, STD_FLOOR, STEP_BANDS, WINDOW_SLOTS, Layout

REFERENCE_AGE_S = 0.4  # both encoders describe this moment, for which each has data on either side
FREEDOM = 5.0  # of Student's distribution: one reflected range must not rule a pair out
LOWEST_HZ, BAND_HZ = 1.05, 0.15
BANDS_HZ = LOWEST_HZ + BAND_HZ * torch.arange(STEP_BANDS)
PHASE_SPAN_S, CADENCE_SPAN_S = 0.6, 1.3  # of the exponential tapers
POOLED_SLOTS = 10
MODAL = ("range_m", "radial_m_s", "tangential_m_s", "speed_m_s")
_POOL = torch.eye(POOLED_SLOTS).repeat_interleave(WINDOW_SLOTS // POOLED_SLOTS, 0) * POOLED_SLOTS / WINDOW_SLOTS


@dataclass
class Phasor:
    x: Tensor
    y: Tensor

    @staticmethod
    def at(angle_rad: Tensor) -> Phasor:
        return Phasor(angle_rad.cos(), angle_rad.sin())

    def __add__(self, other: Phasor) -> Phasor:
        return Phasor(self.x + other.x, self.y + other.y)

    def __mul__(self, other: Phasor | Tensor | float) -> Phasor:
        if isinstance(other, Phasor):
            return Phasor(self.x * other.x - self.y * other.y, self.x * other.y + self.y * other.x)
        return Phasor(self.x * other, self.y * other)

    def __getitem__(self, index: object) -> Phasor:
        return Phasor(self.x[index], self.y[index])  # type: ignore[index]

    def against(self, other: Phasor) -> Phasor:
        """Times the other's conjugate."""
        return Phasor(self.x * other.x + self.y * other.y, self.y * other.x - self.x * other.y)

    def squared(self) -> Tensor:
        """Of its length."""
        return self.x * self.x + self.y * self.y

    def length(self, floor: float = 1e-4) -> Tensor:
        return (self.squared() + floor**2).sqrt()

    def unit(self, floor: float = 1e-4) -> Phasor:
        """It shrinks to nothing below `floor`."""
        return self * (1 / self.length(floor))

    def sum(self, dim: int) -> Phasor:
        return Phasor(self.x.sum(dim, keepdim=True), self.y.sum(dim, keepdim=True))


def columns(tensor: Tensor) -> list[Tensor]:
    """[B, K, F] as F of [B, K], or [B, F] as F of [B, 1]."""
    return list(tensor.permute(2, 0, 1).unbind() if tensor.dim() == 3 else tensor.split(1, dim=1))


def weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    return (values * weights).sum(1, keepdim=True) / (weights.sum(1, keepdim=True) + 1e-3)


def pooled(series: Tensor) -> Tensor:
    return series @ _POOL


def log1p(x: Tensor) -> Tensor:
    return (1 + x).log()


def compress(x: Tensor) -> Tensor:
    """Linear near zero, and logarithmic far from it."""
    return x.sign() * log1p(x.abs())


def std_from(raw: Tensor) -> Tensor:
    return nn.functional.softplus(raw) + 2 * STD_FLOOR


def fourier_basis(age_s: Tensor, hz: Tensor) -> Phasor:
    """[B, K, bands], for samples at any times. It gives each band's phase at the exposure."""
    return Phasor.at(age_s[:, :, None] * (2 * math.pi * hz))


def spectra(basis: Phasor, *tapered: Tensor) -> list[Phasor]:
    """[B, bands] of each signal [B, K]."""
    signals = torch.stack(tapered, 1)
    return list(map(Phasor, (signals @ basis.x).unbind(1), (signals @ basis.y).unbind(1)))


def dot(of_tracks: Tensor, of_phones: Tensor) -> Tensor:
    """Over the first axis. A pole's [K, N, 1] and [K, 1, M] make one product of matrices, which is far quicker."""
    if of_tracks.dim() == 3:
        return (of_tracks.squeeze(2).T @ of_phones.squeeze(1))[None]
    return (of_tracks * of_phones).sum(0, keepdim=True)


def perceptron(*widths: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for before, after in zip(widths, widths[1:], strict=False):  # noqa: RUF007
        layers += [nn.Linear(before, after), nn.ReLU()]
    return nn.Sequential(*layers[:-1])


def join(layout: Layout, parts: dict[str, Tensor], dim: int = 0) -> Tensor:
    return torch.cat([parts[name] for name in layout.rows], dim)


def split_columns(layout: Layout, tensor: Tensor) -> dict[str, Tensor]:
    return {name: tensor[:, rows] for name, rows in layout.rows.items()}


def for_each_mode(values: dict[str, Tensor]) -> Tensor:
    """[B, QUANTITIES] from one value of each quantity."""
    return torch.cat([values[name] for name in QUANTITIES.rows for _ in range(MODES if name in MODAL else 1)], 1)


def student(squared_residual: Tensor) -> Tensor:
    """The negative log-likelihood of a standardised residual, up to a constant."""
    return (FREEDOM + 1) / 2 * log1p(squared_residual / FREEDOM)


def sum_over_modal(rows: Tensor) -> Tensor:
    """[MODES, ...] from [QUANTITIES, ...]."""
    return reduce(add, (rows[QUANTITIES.rows[name]] for name in MODAL))
