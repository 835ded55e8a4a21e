"""The name, shape and unit of every tensor that passes between the core, the graphs and the kernel.

All are float32. N is the number of tracks in a step and M that of phones. The pairs' state comes in as N0 by M0, and
leaves as N1 by M: those tracks first, and then any that sit the step out.
An age is the time before the frame's exposure.
Nothing here depends on the lens, the mounting, an id or the order of a list.
"""

from __future__ import annotations

from itertools import accumulate
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from vitag_engines.stages import StageTimer, untimed

Floats = NDArray[np.floating[Any]]
Mask = NDArray[np.bool_]
Column = Any  # of a NumPy array in the core, and of a torch tensor in the networks

SLOT_S = 0.1
WINDOW_SLOTS = 30
HISTORY_S = 18
MAX_BATCH = 256  # tracks, and phones too
TILE_PHONES = 52  # a pole steps its phones in tiles of this many, which in a crowd take turns


class TrackSlot(NamedTuple):
    """A track in each of the window's slots, oldest first. What is measured is 0 where it was not seen."""

    seen: Column
    age_s: Column
    x_m: Column  # as measured, from the present position
    y_m: Column
    vx_m_s: Column  # filtered
    vy_m_s: Column
    width: Column  # of the box, from its latest and as a share of its height
    top: Column  # the row of its top edge, likewise
    clear: Column  # the share of it that nothing hides; 0 if the image's edge cuts it
    ambiguity: Column  # 0 to 1: how nearly as well another track would explain the detection
    renamed: Column  # it came under another detector id


class TrackNow(NamedTuple):
    x_m: Column  # from the AP
    y_m: Column
    rise_m: Column  # of the AP above a phone
    bearing_rad: Column  # from the camera's axis, to the right
    position_std_m: Column
    velocity_std_m_s: Column
    stature_m: Column
    age_s: Column  # of the track
    unseen_s: Column
    innovation: Column  # of the latest detection, in standard deviations
    nearest_m: Column  # to another track


class PhoneSlot(NamedTuple):
    """A phone in each slot up to its newest, oldest first; all 0 where it sent nothing."""

    heard: Column
    age_s: Column
    vertical_m_s2: Column
    yaw_rad: Column  # from the newest
    step_energy: Column
    walking: Column


class PhoneSecond(NamedTuple):
    """A phone in each past second, newest first. The gyroscope's frame is level, and drifts slowly."""

    heard: Column
    walked_x_s: Column  # where it then was, in that frame, in seconds of walking from here
    walked_y_s: Column
    compass_x: Column  # that frame's x axis on the ground, by the compass; the length is its confidence
    compass_y: Column
    step_energy: Column
    cadence_hz: Column
    handling: Column
    ranges: Column  # how many
    range_m: Column  # their mean, less the FTM offset


class PhoneNow(NamedTuple):
    yaw_x: Column  # the newest yaw, as a unit vector in the gyroscope's frame
    yaw_y: Column
    silent_s: Column  # the age of the newest slot
    screen_up: Column
    range_m: Column  # a mean of the latest ranges, which favours the newest
    range_age_s: Column
    range_weight: Column
    rise_m: Column
    offset_std_m: Column  # how far off the FTM offset may be


class Layout:
    """Named runs of rows in a tensor."""

    def __init__(self, **widths: int) -> None:
        self.size = sum(widths.values())
        self.rows = {
            name: slice(end - width, end)
            for (name, width), end in zip(widths.items(), accumulate(widths.values()), strict=True)
        }

    def split(self, tensor: Column) -> dict[str, Column]:
        return {name: tensor[rows] for name, rows in self.rows.items()}


# The quantities that both encoders estimate, each as a Gaussian. A phone's walk usually fits more than one path, such
# as one on either side of the pole, so the first four come in several modes. Radial and tangential are about the AP.
MODES = 4
QUANTITIES = Layout(
    range_m=MODES,
    radial_m_s=MODES,
    tangential_m_s=MODES,
    speed_m_s=MODES,
    course_x=1,
    course_y=1,
    turn_1s_rad=1,
    turn_3s_rad=1,
    cadence_hz=1,
    step_energy=1,
)
STEP_BANDS = 16

# What each encoder gives: the means and the standard deviations first, where the kernel reads them.
TRACK_CODE = Layout(
    mean=QUANTITIES.size,
    std=QUANTITIES.size,
    position_m=2,
    course=2,
    moving=1,
    step_spectrum=2 * STEP_BANDS,
    step_peak=1,
    context=18,
)
PHONE_CODE = Layout(
    mean=QUANTITIES.size,
    std=QUANTITIES.size,
    mode_log_weight=MODES,
    heading=2,
    heard=1,
    walking=1,
    step_spectrum=2 * STEP_BANDS,
    latest_range=3,
    path_s=2 * HISTORY_S,
    path_range_m=HISTORY_S,
    path_weight=HISTORY_S,
    path_baseline=2,
    geometry=2,
    context=14,
)
# `log_odds` use the pole's step lag, and `lag_free_log_odds` do not. `step_lag` is the pair's own, as a phasor.
SCORES = Layout(log_odds=1, lag_free_log_odds=1, step_lag=2)
SCORE_WIDTH = 40
PAIR_STATE = Layout(sums=27, hidden=SCORE_WIDTH, cell=SCORE_WIDTH, log_odds=2)  # all 0 for a new pair

STD_FLOOR = 1e-2  # a standard deviation of zero would make the distance infinite

Shape = tuple[int | str, ...]  # with a name for each size that varies


class Signature(NamedTuple):
    """One ONNX graph, with its tensors in order."""

    name: str
    stage: str  # under which it is timed
    inputs: dict[str, Shape]
    outputs: dict[str, Shape]


TRACK_ENCODER = Signature(
    "track_encoder",
    "translate",
    {"track_slots": ("N", WINDOW_SLOTS, len(TrackSlot._fields)), "track_now": ("N", len(TrackNow._fields))},
    {"track_code": (TRACK_CODE.size, "N")},
)
PHONE_ENCODER = Signature(
    "phone_encoder",
    "translate",
    {
        "phone_slots": ("M", WINDOW_SLOTS, len(PhoneSlot._fields)),
        "phone_seconds": ("M", HISTORY_S, len(PhoneSecond._fields)),
        "phone_now": ("M", len(PhoneNow._fields)),
    },
    {"phone_code": (PHONE_CODE.size, "M")},
)
BHATTACHARYYA = Signature(
    "bhattacharyya",
    "cost",
    TRACK_ENCODER.outputs | PHONE_ENCODER.outputs,
    {"comparison": (2 * QUANTITIES.size, "N", "M")},  # the distances, and then the signed residuals
)
TRACK_SCORE = Signature(
    "track_score",
    "evidence",
    BHATTACHARYYA.inputs
    | BHATTACHARYYA.outputs
    | {"track_from": ("N1",), "phone_from": ("M",), "lag_prior": (2, "N")}
    | {"phone_elapsed_s": ("M",), "state": ("N0", "M0", PAIR_STATE.size)},
    {"scores": (SCORES.size, "N", "M"), "next_state": ("N1", "M", PAIR_STATE.size)},
)
GRAPHS = (TRACK_ENCODER, PHONE_ENCODER, BHATTACHARYYA, TRACK_SCORE)  # in the order in which they run
SHAPES = {name: shape for graph in GRAPHS for name, shape in (graph.inputs | graph.outputs).items()}


def shape_of(name: str, tracks: int, phones: int, state_sizes: tuple[int, ...] = ()) -> tuple[int, ...]:
    """`state_sizes` holds N0, M0 and N1, if they differ from N, M and N."""
    state_sizes = state_sizes or (tracks, phones, tracks)
    sizes = dict(zip(("N", "M", "N0", "M0", "N1"), (tracks, phones, *state_sizes), strict=True))
    return tuple(sizes[size] if isinstance(size, str) else size for size in SHAPES[name])


NEW = -1  # in place of a row or a column of the state
NO_STATE = np.zeros(shape_of("state", 1, 1), np.float32)  # for a step in which every pair is new
State = Any  # an array, or a backend's own handle on one; either has its `shape`


class Inputs(NamedTuple):
    track_slots: Floats
    track_now: Floats
    phone_slots: Floats
    phone_seconds: Floats
    phone_now: Floats
    track_from: Floats  # for each row of the next state, its row in this one, or NEW
    phone_from: Floats
    lag_prior: Floats  # the step lag that the pole expects, as a phasor whose length is its confidence
    phone_elapsed_s: Floats  # since each phone's pairs were stepped; 0 leaves them as they are
    state: State

    @property
    def sizes(self) -> tuple[int, int]:
        return len(self.track_now), len(self.phone_now)

    @property
    def state_sizes(self) -> tuple[int, ...]:
        return *self.state.shape[:2], len(self.track_from)


class Outputs(NamedTuple):
    track_code: Floats
    phone_code: Floats
    scores: Floats
    next_state: State


class Backend(Protocol):
    """Its caller keeps the state, and hands it back with the next step."""

    @property
    def name(self) -> str: ...

    def step(self, inputs: Inputs, stage: StageTimer = untimed) -> Outputs:
        """Run all the graphs once."""
