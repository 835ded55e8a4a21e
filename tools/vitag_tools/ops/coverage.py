"""Finds the zones and lines of a site in which the camera can see nobody."""

from __future__ import annotations

import math

import numpy as np
import shapely

from vitag_edge.site import Cross, Site

CHEST_M = 1.0
REACH_M = 40.0  # twice a ZED 2's usual depth range
STEP_M = 0.2


def out_of_view(site: Site) -> list[str]:
    x_m, y_m = np.mgrid[-REACH_M:REACH_M:STEP_M, -REACH_M:REACH_M:STEP_M]
    seen = _in_picture(site, x_m, y_m)
    view = shapely.multipoints(np.stack([x_m[seen], y_m[seen]], axis=1)).convex_hull
    places = [(f"zone {zone.name!r}", shapely.Polygon(zone.polygon)) for zone in site.zones]
    places += [
        (f"the line of rule {rule.name!r}", shapely.LineString(rule.line))
        for rule in site.rules
        if isinstance(rule, Cross)
    ]
    return [name for name, shape in places if not shape.intersects(view)]


def _in_picture(site: Site, x_m: np.ndarray, y_m: np.ndarray) -> np.ndarray:
    """Whether the chest of a person who stands there is."""
    lens, mount = site.camera, site.mount
    if lens is None or mount.pitch_deg is None:  # left to the ZED, so only what is well behind it is surely unseen
        return y_m > -mount.height_m
    sin, cos = math.sin(math.radians(mount.pitch_deg)), math.cos(math.radians(mount.pitch_deg))
    drop_m = mount.height_m - CHEST_M
    depth_m = np.maximum(y_m * cos + drop_m * sin, 1e-9)
    u = lens.cx + lens.fx * x_m / depth_m
    v = lens.cy + lens.fy * (drop_m * cos - y_m * sin) / depth_m
    return (u >= 0) & (u <= lens.width) & (v >= 0) & (v <= lens.height)
