"""ViTag as published: translate each window, measure how far the translation is from each candidate, and assign."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np
import torch

from vitag_engines.signature import Floats
from vitag_tools.lab.paper.learning import AT_ONCE, Scale, batches, pieces, start_training
from vitag_tools.lab.paper.windows import Verdict, Windows
from vitag_tools.lab.paper.x_translator import BOX, FTM, IMU, MODALITIES, XTranslator

RATE = 0.001
VALIDATION_SHARE = 0.1  # the last windows, whose loss is reported and selects nothing
RAW = (Scale(), Scale(), Scale(spread=0.001))  # pixels, SI units, and FTM in millimetres
EUCLIDEAN_FTM_WEIGHT = 5.0  # against the IMU's 1, as in the authors' code; the Bhattacharyya distance has 1


def bhattacharyya(a: Floats, b: Floats) -> Floats:
    """Between windows [..., K, (range, spread)], summed over their frames."""
    first, second = a[..., 1] ** 2, b[..., 1] ** 2
    ratio = (first + 1e-6) / (second + 1e-6)
    apart = (a[..., 0] - b[..., 0]) ** 2 / (first + second + 1e-6)
    return (np.log((ratio + 1 / ratio + 2) / 4) + apart).sum(axis=-1) / 4


def euclidean(a: Floats, b: Floats) -> Floats:
    return np.linalg.norm(a - b, axis=(-2, -1))


def modalities(windows: Windows) -> tuple[Floats, Floats, Floats]:
    sequence = windows.sequence
    return windows.of_tracks(sequence.boxes), windows.of_phones(sequence.imu), windows.of_phones(sequence.ftm)


class ViTag:
    """`standardised` departs from the paper: inputs, and the distances of IMU and boxes, are in standard deviations."""

    def __init__(self, training: Sequence[Windows], standardised: bool, seed: int = 0) -> None:
        self._rng = start_training(seed)
        self.network = XTranslator()
        pairs = [np.concatenate(each) for each in zip(*map(_true_pairs, training), strict=True)]
        split = len(pairs[BOX]) - int(VALIDATION_SHARE * len(pairs[BOX]))
        self._training = [windows[:split] for windows in pairs]
        self._validation = [windows[split - 1 :: len(windows[split:]) // AT_ONCE + 1] for windows in pairs]
        self._scales = tuple(map(Scale.standardising, self._training)) if standardised else RAW

    def train(self, steps: int) -> Iterator[int]:
        """Yields the number of steps taken, after each."""
        optimiser = torch.optim.Adam(self.network.parameters(), RATE, eps=1e-7, fused=True)
        for step, batch in enumerate(islice(batches(len(self._training[BOX]), self._rng), steps), start=1):
            optimiser.zero_grad()
            self.network.loss([self._scales[m].apply(self._training[m][batch]) for m in MODALITIES]).backward()
            optimiser.step()
            yield step

    @torch.no_grad()
    def validation_loss(self) -> float:
        return self.network.loss([self._scales[m].apply(self._validation[m]) for m in MODALITIES]).item()

    def match(self, windows: Windows) -> dict[str, Verdict]:
        boxes, imu, ftm = modalities(windows)
        row, column = windows.cell_row, windows.cell_column
        imu_guess, ftm_guess = self._translate({BOX: boxes}, [IMU, FTM])
        (box_guess,) = self._translate({IMU: imu, FTM: ftm}, [BOX])
        imu_unit, box_unit = np.float32(self._scales[IMU].spread), np.float32(self._scales[BOX].spread)
        by_imu = euclidean((imu_guess / imu_unit)[row], (imu / imu_unit)[column])
        costs = {
            "phone path, Bhattacharyya": by_imu + bhattacharyya(ftm_guess[row], ftm[column]),
            "phone path, Euclidean": by_imu + EUCLIDEAN_FTM_WEIGHT * euclidean(ftm_guess[row], ftm[column]),
            "phone path, IMU only": by_imu,
            "camera path": euclidean((boxes / box_unit)[row], (box_guess / box_unit)[column]),
        }
        return {name: windows.decide(cost) for name, cost in costs.items()}

    @torch.no_grad()
    def _translate(self, given: dict[int, Floats], wanted: list[int]) -> list[Floats]:
        outputs = [
            self.network({m: self._scales[m].apply(x) for m, x in zip(given, piece, strict=True)}, wanted)
            for piece in zip(*map(pieces, given.values()), strict=True)
        ]
        return [self._scales[m].undo(torch.cat([output[i] for output in outputs], dim=1)) for i, m in enumerate(wanted)]


def _true_pairs(windows: Windows) -> tuple[Floats, Floats, Floats]:
    """The paper trains on no false pairs and no passers-by."""
    boxes, imu, ftm = modalities(windows)
    row, column = windows.cell_row[windows.true_cells], windows.cell_column[windows.true_cells]
    return boxes[row], imu[column], ftm[column]
