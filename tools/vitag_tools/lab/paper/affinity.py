"""The paper's second baseline: Vi-Fi's deep affinity network (Liu et al., IPSN 2022), in its online mode."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pad
from torch.nn.utils.rnn import pad_sequence

from vitag_engines.signature import Floats
from vitag_tools.lab.paper.learning import Scale, batches, pieces, start_training
from vitag_tools.lab.paper.sequence import ACC, GYRO, MAG, Indices
from vitag_tools.lab.paper.windows import Verdict, Windows

SAMPLES_PER_S = 3.0
UNITS = 32
RATE = 0.001
NO_MATCH = 1.0  # the fixed affinity of an extra row and an extra column
NEVER = -1e9  # the affinity of padding


class Example(NamedTuple):
    """One frame."""

    camera: Floats  # [tracks, K, 3]
    phones: Floats  # [phones, K, 11]
    true: Tensor  # [tracks, phones]


class Embedding(nn.Module):
    """The last backward state of a two-layer BiLSTM. The top layer's forward half feeds nothing, so it is left out."""

    def __init__(self, features: int) -> None:
        super().__init__()
        self.lower, self.upper = nn.LSTM(features, UNITS, bidirectional=True), nn.LSTM(2 * UNITS, UNITS)

    def forward(self, oldest_first: Tensor) -> Tensor:
        return self.upper(self.lower(oldest_first)[0])[0][-1]


class AffinityNetwork(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.camera, self.phone = Embedding(3), Embedding(11)
        self.first = nn.Sequential(nn.Linear(2 * UNITS, 128), nn.BatchNorm1d(128), nn.ReLU())
        self.rest = nn.Sequential(
            *(nn.Linear(128, 64), nn.BatchNorm1d(64), nn.ReLU()),
            *(nn.Linear(64, 32), nn.BatchNorm1d(32), nn.ReLU()),
            *(nn.Linear(32, 16), nn.ReLU(), nn.Linear(16, 1), nn.ReLU()),
        )
        # Were every affinity to start below the last ReLU's zero, nothing could ever be learned.
        nn.init.constant_(self.rest.get_parameter("8.bias"), NO_MATCH)

    def forward(self, tracks: Tensor, phones: Tensor, channels: Tensor | float = 1.0) -> Tensor:
        """An affinity for each pair of embeddings. `channels` is the dropout mask."""
        return self.rest(self.first(torch.cat([tracks, phones], dim=1)) * channels)[:, 0]


def affinity_loss(affinity: Tensor, real: Tensor, true: Tensor) -> Tensor:
    """All are [frames, tracks, phones]. Tracks should choose well, phones should choose well, and both agree."""
    affinity = affinity.masked_fill(~real, NEVER)
    of_track = pad(affinity, (0, 1), value=NO_MATCH).log_softmax(dim=2)
    of_phone = pad(affinity, (0, 0, 0, 1), value=NO_MATCH).log_softmax(dim=1)
    by_track, by_phone = of_track[:, :, :-1][true], of_phone[:, :-1][true]
    tracks = torch.cat([by_track, of_track[:, :, -1][real.any(dim=2) & ~true.any(dim=2)]])
    phones = torch.cat([by_phone, of_phone[:, -1][real.any(dim=1) & ~true.any(dim=1)]])
    better = torch.maximum(by_track, by_phone).sum() / max(1, len(by_track))
    discord = (by_track.exp() - by_phone.exp()).abs().sum() / (len(tracks) + len(phones) - len(by_track))
    return (discord - tracks.mean() - phones.mean() - better) / 4


def choose(affinity: Floats) -> tuple[Indices, Indices]:
    """Each track takes its likeliest phone, or none. Nothing stops two tracks from taking the same one."""
    top = max(affinity.max(), NO_MATCH)
    odds, none = np.exp(affinity - top) + 1e-300, np.exp(NO_MATCH - top)
    for_track, for_phone = odds.sum(axis=1, keepdims=True) + none, odds.sum(axis=0) + none
    agreed = (odds / for_track + odds / for_phone) / 2
    rows = np.flatnonzero(agreed.max(axis=1) > none / for_track[:, 0])
    return rows, agreed.argmax(axis=1)[rows]


def features(windows: Windows) -> tuple[Floats, Floats]:
    """Ten samples at about 3 Hz: each row's distance, left and top, and each column's FTM and nine IMU values."""
    sequence = windows.sequence
    x, y, distance_m, width, height = np.moveaxis(sequence.boxes, 2, 0)
    if lens := sequence.lens:
        distance_m = distance_m * np.sqrt(1 + ((x - lens.cx) / lens.fx) ** 2 + ((y - lens.cy) / lens.fy) ** 2)
    camera = np.stack([distance_m, x - width / 2, y - height / 2], axis=2)
    phones = np.concatenate([sequence.ftm, *(sequence.imu[..., part] for part in (ACC, GYRO, MAG))], axis=2)
    stride = max(1, round(len(sequence.at_s) / (np.ptp(sequence.at_s) + 1) / SAMPLES_PER_S))
    return windows.of_tracks(camera, stride), windows.of_phones(phones, stride)


class ViFi:
    """`standardised` departs from the authors' code: it scales the inputs, and trains by Adam in place of SGD."""

    def __init__(self, training: Sequence[Windows], standardised: bool, steps: int, seed: int = 0) -> None:
        rng = start_training(seed)
        self.network = AffinityNetwork()
        examples = [example for windows in training for example in _examples(windows)]
        self._camera = self._phones = Scale()
        optimiser: torch.optim.Optimizer = torch.optim.SGD(self.network.parameters(), RATE, momentum=0.9)
        if standardised:
            self._camera = Scale.standardising(np.concatenate([example.camera[:, -1] for example in examples]))
            self._phones = Scale.standardising(np.concatenate([example.phones[:, -1] for example in examples]))
            optimiser = torch.optim.Adam(self.network.parameters(), RATE, fused=True)
        schedule = torch.optim.lr_scheduler.MultiStepLR(optimiser, [steps // 2], gamma=0.1)
        for batch in islice(batches(len(examples), rng), steps):
            optimiser.zero_grad()
            self._loss([examples[index] for index in batch]).backward()
            optimiser.step()
            schedule.step()
        self.network.eval()

    @torch.no_grad()
    def match(self, windows: Windows) -> Verdict:
        camera, phones = features(windows)
        rows = torch.cat([self.network.camera(self._camera.apply(piece)) for piece in pieces(camera)])
        columns = torch.cat([self.network.phone(self._phones.apply(piece)) for piece in pieces(phones)])
        return windows.decide(self.network(rows[windows.cell_row], columns[windows.cell_column]).numpy(), choose)

    def _loss(self, batch: list[Example]) -> Tensor:
        tracks = self.network.camera(self._camera.apply(np.concatenate([example.camera for example in batch])))
        phones = self.network.phone(self._phones.apply(np.concatenate([example.phones for example in batch])))
        heights, widths = ([example.true.shape[axis] for example in batch] for axis in (0, 1))
        real, true = torch.zeros(2, len(batch), max(heights), max(widths), dtype=torch.bool)
        for index, example in enumerate(batch):
            cells = index, slice(heights[index]), slice(widths[index])
            real[cells], true[cells] = True, example.true
        frame, row, column = real.nonzero().T
        affinity = self.network(
            pad_sequence(list(tracks.split(heights)), batch_first=True)[frame, row],
            pad_sequence(list(phones.split(widths)), batch_first=True)[frame, column],
            nn.functional.dropout(torch.ones(len(batch), 128), 0.5)[frame],  # a frame's pairs lose the same channels
        )
        return affinity_loss(torch.zeros(real.shape).masked_scatter(real, affinity), real, true)


def _examples(windows: Windows) -> list[Example]:
    camera, phones = features(windows)
    true = torch.from_numpy(windows.true_cells)
    return [Example(camera[rows], phones[columns], true[cells]) for _, rows, columns, cells in windows.matrices()]
