"""Mount height and pitch, from the fact that people's feet are on the ground."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares

from vitag_edge.protocol import Frame
from vitag_edge.sensing.ground import BODY_RADIUS_M, DEPTH_RANGE_M, EDGE_PX, stereo_std_m
from vitag_edge.site import Lens
from vitag_engines.backend import Floats
from vitag_engines.errors import UserError

FEWEST_BOXES = 150
LEAST_SPAN_M = 3.0  # at one distance, a higher camera and a steeper one look the same
FARTHEST_M = 14.0
WORST_RESIDUAL_M = 0.2


class GroundFit(NamedTuple):
    height_m: float
    pitch_deg: float
    residual_m: float  # the typical height of a foot above or below the fitted ground
    boxes: int


def fit_ground(frames: Iterable[Frame], lens: Lens) -> GroundFit:
    """Everyone in view helps, with or without a phone."""
    rows = [(p.box[1], p.box[3], p.depth_m) for frame in frames for p in frame.people if p.depth_m]
    v, height_px, depth_m = np.array(rows).reshape(-1, 3).T
    whole = (v - height_px / 2 > EDGE_PX) & (v + height_px / 2 < lens.height - EDGE_PX) & (height_px > 1)
    whole &= (depth_m > DEPTH_RANGE_M[0]) & (depth_m < FARTHEST_M)
    middle, feet = (v[whole] - lens.cy) / lens.fy, (v[whole] + height_px[whole] / 2 - lens.cy) / lens.fy
    depth_m = depth_m[whole] + BODY_RADIUS_M
    if len(depth_m) < FEWEST_BOXES:
        raise UserError(f"a whole person was in view in only {len(depth_m)} frames. Walk in view for a minute.")
    if (span_m := np.ptp(np.percentile(depth_m, [5, 95]))) < LEAST_SPAN_M:
        raise UserError(f"the walk spans only {span_m:.1f} m in depth. Walk from 4 m to 12 m from the pole and back.")

    def drop_per_depth(pitch_rad: float) -> Floats:
        """How far below the camera the feet are, for each metre of the box's depth."""
        sin, cos = np.sin(pitch_rad), np.cos(pitch_rad)
        return (cos - middle * sin) * (sin + feet * cos) / (cos - feet * sin)

    def misses(mount: Floats) -> Floats:
        # In inverse depth, where a stereo camera's error is even and does not bias the fit.
        return (drop_per_depth(mount[1]) / mount[0] - 1 / depth_m) * depth_m**2 / stereo_std_m(depth_m)

    fit = least_squares(misses, [3.0, 0.3], bounds=([0.5, -0.5], [30, 1.2]), loss="soft_l1")
    fit = least_squares(misses, fit.x, bounds=([0.5, -0.5], [30, 1.2]), loss="cauchy", f_scale=2)
    height_m, pitch_rad = fit.x
    residual_m = float(np.median(np.abs(height_m - drop_per_depth(pitch_rad) * depth_m)))
    if residual_m > WORST_RESIDUAL_M or fit.active_mask.any():
        raise UserError(
            f"feet miss the best ground plane by {residual_m:.2f} m. Check that the ground is even, the camera "
            "is level from side to side and feet are not hidden, and walk again."
        )
    return GroundFit(float(height_m), float(np.degrees(pitch_rad)), residual_m, len(depth_m))
