"""What the matcher asks of a CPU or a GPU: translate, then cost.

Arrays are float32 and time-major. K is frames in a window, N people, M phones, F camera features, C channels.
"""

from __future__ import annotations

from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Mask = NDArray[np.bool_]

WINDOW_FRAMES = 10

# What the X-Translator reads of a person in each frame. Nothing here depends on the lens or the mounting.
CAMERA_FEATURES = (
    "seen",
    "stray_x_m",  # this frame's fix, less the filtered position in the newest frame
    "stray_y_m",
    "vx_m_s",
    "vy_m_s",
    "x_m",
    "y_m",
    "fix_std_m",
    "stature_m",
    "range_m",
)

# What it predicts, and what a phone reports. None depends on how the phone is carried.
CHANNELS = ("turn_rad_s", "bounce", "cadence_hz", "course_x", "course_y", "range_m")

# The ONNX graph: [K, N, F] in, and [K, N, 2C] out, which holds the C means and then the C spreads.
INPUT_NAME, OUTPUT_NAME = "camera", "prediction"

# A spread of zero would make the cost infinite.
SPREAD_FLOOR = 1e-2


class Observed(NamedTuple):
    """What the phones reported, each [K, M, C]. Where `valid` is false the other two may hold anything."""

    mean: Floats
    spread: Floats
    valid: Mask


class Comparison(NamedTuple):
    prediction: Floats  # [K, N, 2C]
    cost: Floats  # [N, M, C]: the mean over frames that both sides have, or 0 if they share none


class Backend(Protocol):
    @property
    def name(self) -> str: ...

    def translate(self, camera: Floats) -> Any:
        """Predict each person's phone from [K, N, F]. The result, which may stay on a GPU, is for `cost` alone."""

    def cost(self, translation: Any, seen: Mask, phones: Observed) -> Comparison:
        """Compare every person, in the frames [K, N] where they were seen, with every phone."""
