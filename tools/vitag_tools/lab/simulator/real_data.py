"""The real gaits and range errors that the simulator uses in place of its models, where it is given them."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

from vitag_engines.signature import Floats
from vitag_tools.lab.datasets.ranges import RangeWalk, range_walks
from vitag_tools.lab.datasets.walks import mall_walks, motionsense
from vitag_tools.lab.simulator.real_gait import JOGGING_BAND_HZ, WALKING_BAND_HZ, Gait, gaits_of, standing_of


class RealData(NamedTuple):
    """Whatever is left empty is modelled."""

    hand: tuple[Gait, ...] = ()
    pocket: tuple[Gait, ...] = ()
    jogging: tuple[Gait, ...] = ()
    standing: tuple[Floats, ...] = ()
    ranges: tuple[RangeWalk, ...] = ()


MODELLED = RealData()


def load_real_data(folder: Path) -> RealData:
    pockets = folder / "motionsense"
    return RealData(
        hand=tuple(gaits_of(mall_walks(folder / "mall-walks"), WALKING_BAND_HZ)),
        pocket=tuple(gaits_of(motionsense(pockets, "wlk"), WALKING_BAND_HZ)),
        jogging=tuple(gaits_of(motionsense(pockets, "jog"), JOGGING_BAND_HZ)),
        standing=tuple(standing_of(motionsense(pockets, "std"))),
        ranges=tuple(range_walks(folder / "ftm-walks")),
    )
