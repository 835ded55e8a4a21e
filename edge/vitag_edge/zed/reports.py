"""What the camera process tells the daemon, as lines of JSON on a pipe."""

from __future__ import annotations

from msgspec import Struct

from vitag_edge.protocol import Frame
from vitag_edge.site import Lens


class Starting(Struct, tag=True):
    """About to make a call that may take long."""

    phase: str


class Opened(Struct, tag=True):
    lens: Lens
    pitch_deg: float


class Captured(Struct, tag=True):
    frame: Frame
    captured_s: float  # on time.monotonic(), which all processes share


class Trouble(Struct, tag=True):
    """Why there is no frame."""

    cause: str


class Finished(Struct, tag=True):
    """The SVO file has been played."""


Report = Starting | Opened | Captured | Trouble | Finished
