"""Real FTM ranges with their true distances: the RTT Indoor Localization Data Set."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from vitag_engines.signature import Floats
from vitag_tools.lab.datasets.files import files_in

ACCESS_POINTS, COLUMNS_EACH = 8, 4  # true distance, range, its reported spread, and signal strength
FEWEST_RANGES = 100
FURTHEST_M = 100.0  # a few ranges are of kilometres, and would ruin any fit


class RangeWalk(NamedTuple):
    """One walk's ranges to one AP, about four a second, without those that failed."""

    distance_m: Floats
    error_m: Floats


def range_walks(folder: Path) -> Iterator[RangeWalk]:
    for path in files_in(folder / "raw_data", "*.csv"):
        table = np.loadtxt(path, delimiter=",", skiprows=1, usecols=range(1, 1 + ACCESS_POINTS * COLUMNS_EACH))
        for distance_m, range_m, *_ in table.T.reshape(ACCESS_POINTS, COLUMNS_EACH, -1):
            ranged = (distance_m > 0) & (range_m != 0) & (np.abs(range_m) < FURTHEST_M)
            if ranged.sum() >= FEWEST_RANGES:
                yield RangeWalk(distance_m[ranged], (range_m - distance_m)[ranged])
