"""What the matcher asks of a CPU or a GPU: translate, then cost.

Arrays are float32 and time-major. K is frames in a window, N people, M phones, F camera features, C channels.
The X-Translator has two paths: from the camera to a phone, and from a phone to the camera.
"""

from __future__ import annotations

from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Mask = NDArray[np.bool_]

WINDOW_FRAMES = 10
TRAIL_S = 18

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

# What it reads of a phone in each past second. Ahead and left are as the phone now faces.
TRAIL_FEATURES = (
    "heard",
    "walked_ahead_s",  # where it then was, in seconds of walking from here
    "walked_left_s",
    "facing_ahead",
    "facing_left",
    "compass_ahead",  # that second's reading, against the usual one
    "compass_left",
    "bounce",
    "cadence_hz",
    "handling",
    "screen_up",
    "ranges",
    "further_m",  # than the recent range
    "recent_range_m",
    "rise_m",  # of the AP above a phone
    "offset_known",
)

# What it guesses of the phone's owner, as seen from the AP.
WHEREABOUTS = ("range_m", "outward_m_s", "left_m_s", "speed_m_s")
GUESSES = 4
# GUESSES rows each of the log chance, the means and the spreads; then the course against the compass's, ahead and left.
WHEREABOUTS_ROWS = (1 + 2 * len(WHEREABOUTS)) * GUESSES + 2


class Signature(NamedTuple):
    """One path's ONNX graph. The sizes leave out the batch, which is always the second axis."""

    input: str
    input_sizes: tuple[int, ...]
    output: str
    output_sizes: tuple[int, ...]

    def input_shape(self, batch: int) -> tuple[int, ...]:
        return self.input_sizes[0], batch, *self.input_sizes[1:]

    def output_shape(self, batch: int) -> tuple[int, ...]:
        return self.output_sizes[0], batch, *self.output_sizes[1:]


TO_PHONE = Signature("camera", (WINDOW_FRAMES, len(CAMERA_FEATURES)), "prediction", (WINDOW_FRAMES, 2 * len(CHANNELS)))
TO_CAMERA = Signature("trails", (TRAIL_S, len(TRAIL_FEATURES)), "whereabouts", (WHEREABOUTS_ROWS,))

# A spread of zero would make the cost infinite.
SPREAD_FLOOR = 1e-2


class Observed(NamedTuple):
    """What the phones reported, each [K, M, C]. Where `valid` is false the other two may hold anything."""

    mean: Floats
    spread: Floats
    valid: Mask


class Comparison(NamedTuple):
    prediction: Floats  # [K, N, 2C]: the means, and then the spreads
    whereabouts: Floats  # [WHEREABOUTS_ROWS, M]
    cost: Floats  # [N, M, C]: the mean over frames that both sides have, or 0 if they share none


class Backend(Protocol):
    @property
    def name(self) -> str: ...

    def translate(self, camera: Floats, trails: Floats) -> Any:
        """Predict each person's phone, and each phone's owner. The result, which may stay on a GPU, is for `cost`."""

    def cost(self, translation: Any, seen: Mask, phones: Observed) -> Comparison:
        """Compare every person, in the frames [K, N] where they were seen, with every phone."""
