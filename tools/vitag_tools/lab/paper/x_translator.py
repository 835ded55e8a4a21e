"""The published X-Translator: an encoder and a decoder for each modality, joined by adding the codes.

The paper leaves out the sizes, the ReLU in the LSTMs and the decoders' first and last layers, so those follow the
authors' code. Where the two disagree this follows the paper: the FTM code is added in, and the loss has 27 terms.
Tensors are [K, batch, features].
"""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from vitag_tools.lab.paper.windows import K

BOX, IMU, FTM = MODALITIES = range(3)
FEATURES = (5, 19, 2)
FILTERS, KERNEL, UNITS = 32, 16, 32

# The six losses (self, cross-modal, cross-domain, one-to-all, fused, multi) need only five different inputs.
# For each input, how many of their terms score the box, the IMU and the FTM output:
TERMS = {
    (BOX,): (2, 3, 3),
    (IMU,): (2, 2, 2),
    (FTM,): (2, 2, 2),
    (IMU, FTM): (1, 0, 0),
    (BOX, IMU, FTM): (2, 2, 2),
}


class Convolution(nn.Module):
    """Conv1D with "same" padding, and ReLU. The kernel is longer than the window, so a matrix product is cheaper."""

    def __init__(self, features: int) -> None:
        super().__init__()
        self.kernel = nn.Parameter(nn.init.xavier_uniform_(torch.empty(FILTERS, features, KERNEL)))
        self.bias = nn.Parameter(torch.zeros(FILTERS))
        tap = torch.arange(K) - torch.arange(K)[:, None] + (KERNEL - 1) // 2  # [output step, input step]
        self._taps = (tap[..., None] == torch.arange(KERNEL)).float()

    def forward(self, x: Tensor) -> Tensor:
        matrix = torch.einsum("otk,cfk->tfoc", self._taps, self.kernel)
        return (torch.einsum("tbf,tfoc->obc", x, matrix) + self.bias).relu()


class ReluBiLstm(nn.Module):
    """Keras's bidirectional LSTM with ReLU in place of tanh, which PyTorch's own cannot do."""

    def __init__(self, features: int, units: int) -> None:
        super().__init__()
        # Both directions at once. The gates are input, forget, output, candidate.
        self.read = nn.Parameter(torch.empty(2, features, 4 * units))
        self.recur = nn.Parameter(torch.empty(2, units, 4 * units))
        self.bias = nn.Parameter(torch.zeros(2, 1, 4 * units))
        with torch.no_grad():
            self.bias[..., units : 2 * units] = 1
            for direction in range(2):
                nn.init.xavier_uniform_(self.read[direction])
                nn.init.orthogonal_(self.recur[direction])

    def forward(self, x: Tensor) -> Tensor:
        batch, units = x.shape[1], self.recur.shape[1]
        both = torch.stack([x, x.flip(0)]).flatten(1, 2)
        drives = torch.baddbmm(self.bias, both, self.read).unflatten(1, (K, batch))
        hidden = cell = x.new_zeros(2, batch, units)
        steps = []
        for drive in drives.unbind(1):
            gates, candidate = torch.baddbmm(drive, hidden, self.recur).split(3 * units, dim=2)
            enter, keep, show = gates.sigmoid().chunk(3, dim=2)
            cell = torch.addcmul(keep * cell, enter, candidate.relu())
            hidden = show * cell  # the cell is never negative, so its ReLU would change nothing
            steps.append(hidden)
        forward, backward = torch.stack(steps, dim=1)
        return torch.cat([forward, backward.flip(0)], dim=2)


def _decoder(features: int) -> nn.Module:
    head = nn.Linear(2 * features, features)
    nn.init.xavier_uniform_(head.weight)
    nn.init.zeros_(head.bias)
    return nn.Sequential(Convolution(2 * UNITS), ReluBiLstm(FILTERS, UNITS), ReluBiLstm(2 * UNITS, features), head)


class XTranslator(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encoders = nn.ModuleList(nn.Sequential(Convolution(f), ReluBiLstm(FILTERS, UNITS)) for f in FEATURES)
        self.decoders = nn.ModuleList(_decoder(features) for features in FEATURES)

    def forward(self, given: dict[int, Tensor], wanted: Sequence[int]) -> list[Tensor]:
        """A modality that is not given is all zeros, and still passes through its encoder."""
        codes = [self.encoders[m](given.get(m, torch.zeros(K, 1, FEATURES[m]))) for m in MODALITIES]
        return [self.decoders[m](codes[BOX] + codes[IMU] + codes[FTM]) for m in wanted]

    def loss(self, true: Sequence[Tensor]) -> Tensor:
        """The sum of the six losses, with each encoder and decoder run once."""
        batch = true[BOX].shape[1]
        with_blank = [torch.cat([x, torch.zeros_like(x[:, :1])], dim=1) for x in true]
        codes = [encoder(x).split(batch, dim=1) for encoder, x in zip(self.encoders, with_blank, strict=True)]
        joint = {given: sum((codes[m][m not in given] for m in MODALITIES), torch.zeros(())) for given in TERMS}
        total = torch.zeros(())
        for m in MODALITIES:
            scored = [given for given, terms in TERMS.items() if terms[m]]
            output = self.decoders[m](torch.cat([joint[given] for given in scored], dim=1))
            errors = (output.unflatten(1, (-1, batch)) - true[m][:, None]).square().mean(dim=(0, 2, 3))
            total = total + errors @ torch.tensor([float(TERMS[given][m]) for given in scored])
        return total
