"""Boxes and depths to places on the ground."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vitag_edge.protocol import Detection, Refused
from vitag_edge.site import Site
from vitag_engines.backend import Floats, Mask

USUAL_STATURE_M = 1.7
BODY_RADIUS_M = 0.1  # depth is to the near side of a body
DEPTH_RANGE_M = (0.2, 60.0)
BOX_NOISE_PX = 4.0
EDGE_PX = 6.0


class Sightings(NamedTuple):
    """One frame's people. Each stands somewhere on a ray, at `ray * depth`."""

    tracks: NDArray[np.int64]
    ray: Floats  # [D, 2]: ground metres for each metre of depth
    depth_m: Floats  # NaN where the camera has none
    stature_per_depth: Floats  # the box's height as metres of person for each metre of depth
    stature_noise: Floats  # as a share of the stature; large where the box says little about it
    credible: Mask  # at this depth the box could be a whole person, so the depth is not an occluder's
    tilt_rad: Floats  # how much further down the camera must point to put an adult's feet on the ground, or NaN


def stereo_std_m(depth_m: Floats) -> Floats:
    return 0.05 + 0.0035 * depth_m**2


def sight(people: list[Detection], site: Site) -> Sightings:
    lens, mount = site.camera, site.mount
    if lens is None or mount.pitch_deg is None:
        raise Refused("no_lens")
    people = [person for person in people if person.track >= 0 and min(person.box[2:]) > 1]
    # Sorting by place makes all that follows independent of the order of the list.
    people.sort(key=lambda person: person.box)
    rows = np.array([(*person.box, person.depth_m or math.nan) for person in people]).reshape(-1, 5)
    u, v, width_px, height_px, depth_m = rows.T
    depth_m = np.where((depth_m > DEPTH_RANGE_M[0]) & (depth_m < DEPTH_RANGE_M[1]), depth_m + BODY_RADIUS_M, np.nan)
    # Half hidden, a box takes the depth of whoever is in front, and may have lost its legs too.
    feet_px, top_px = v + height_px / 2, v - height_px / 2
    behind = (np.abs(u[:, None] - u) < 0.75 * width_px) & (feet_px[:, None] < feet_px) & (feet_px[:, None] > top_px)
    borrowed = (behind & (depth_m[:, None] < depth_m + 2.5 * stereo_std_m(depth_m))).any(axis=1)
    depth_m[borrowed] = np.nan

    sin, cos = math.sin(math.radians(mount.pitch_deg)), math.cos(math.radians(mount.pitch_deg))
    below = (v - lens.cy) / lens.fy
    ahead = cos - below * sin
    stature_per_depth = height_px / lens.fy / np.maximum(ahead, 0.3)
    # Cut off by the edge of the image, or seen from nearly overhead.
    vague = (top_px < EDGE_PX) | (feet_px > lens.height - EDGE_PX) | (ahead < 0.5)

    stature_m = stature_per_depth * depth_m
    feet_m = mount.height_m - depth_m * (sin + below * cos) - stature_m / 2
    # A short box is a child or a wheelchair user if it reaches the ground, and else has an occluder's depth.
    grounded = np.abs(feet_m) < 0.3 + 0.015 * depth_m
    adult = (stature_m > 1.4) & (stature_m < 2.2)
    return Sightings(
        tracks=np.array([person.track for person in people], np.int64),
        ray=np.array([(u - lens.cx) / lens.fx, ahead]).T,
        depth_m=depth_m,
        stature_per_depth=stature_per_depth,
        stature_noise=np.where(vague, 0.6, 0.04 + 0.04 * borrowed + BOX_NOISE_PX / height_px),
        credible=np.isfinite(depth_m) & (vague | grounded | adult),
        tilt_rad=np.where(adult & ~vague, feet_m / depth_m, np.nan),
    )
