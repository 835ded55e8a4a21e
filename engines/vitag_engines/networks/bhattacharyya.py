"""The Bhattacharyya distance of each track to each phone, by quantity. `cuda/bhattacharyya.cu` is its twin.

With v = s₁² + s₂², and each variance halved first,

    residual = (m₂ - m₁) / √v
    distance = residual² / 2 + ½ log(v / 2 s₁ s₂)

The halving makes it a likelihood: -log N(m₁ - m₂; v) = distance + ½ log(4π s₁ s₂).
"""

from __future__ import annotations

import torch
from torch import Tensor, nn

from vitag_engines.signature import PHONE_CODE, STD_FLOOR, TRACK_CODE


def compare(track_code: Tensor, phone_code: Tensor) -> Tensor:
    """The distances and then the residuals. The codes' other axes broadcast."""
    track, phone = TRACK_CODE.split(track_code), PHONE_CODE.split(phone_code)
    track_std, phone_std = track["std"].clamp(min=STD_FLOOR), phone["std"].clamp(min=STD_FLOOR)
    variance = track_std * track_std + phone_std * phone_std
    residual = (phone["mean"] - track["mean"]) / variance.sqrt()
    distance = (residual * residual + variance.log() - (2 * track_std).log() - phone_std.log()) / 2
    return torch.cat([distance, residual])


class Bhattacharyya(nn.Module):
    def forward(self, track_code: Tensor, phone_code: Tensor) -> Tensor:
        return compare(track_code[:, :, None], phone_code[:, None])
