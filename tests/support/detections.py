"""Real detections, linked into tracks, and a measure of the steps in anyone's boxes."""

import numpy as np
from scipy.optimize import linear_sum_assignment

from support.scenes import SHARED

FPS = 30
STATURE_M = 1.7


def real_tracks():
    """Unbroken runs of boxes [T, 4] (centre x, centre y, width, height), linked by overlap alone."""
    for path in sorted((SHARED / "data/detections").glob("*.gz")):
        rows = np.loadtxt(path, delimiter=",")
        rows, live = rows[rows[:, 6] > 0.6], []
        for frame in range(1, int(rows[:, 0].max()) + 2):
            boxes = rows[rows[:, 0] == frame, 2:6]
            boxes = np.hstack([boxes[:, :2] + boxes[:, 2:] / 2, boxes[:, 2:]])
            last = np.array([track[-1] for track in live]).reshape(-1, 1, 4)
            sides = np.minimum((last[..., 2:] + boxes[:, 2:]) / 2 - abs(last[..., :2] - boxes[:, :2]), last[..., 2:])
            shared = np.minimum(sides, boxes[:, 2:]).clip(0).prod(axis=2)
            overlap = shared / (last[..., 2:].prod(axis=2) + boxes[:, 2:].prod(axis=1) - shared)
            links = {b: a for a, b in zip(*linear_sum_assignment(-overlap), strict=True) if overlap[a, b] > 0.6}
            yield from (np.array(track) for a, track in enumerate(live) if a not in links.values())
            live = [[*live[links[b]], box] if b in links else [box] for b, box in enumerate(boxes)]


def windows_of(track, fps, seconds=3):
    return [track[start : start + seconds * fps] for start in range(0, len(track) - seconds * fps + 1, fps)]


def steps_in(boxes, fps):
    """Speed across the view, cadence, and for the width and the top edge the step's amplitude and the RMS of the rest.

    The step is the sinusoid that fits the width best by least squares, over a quadratic trend.
    """
    t, height = np.arange(len(boxes)) / fps, boxes[:, 3].mean()
    edges = np.column_stack([boxes[:, 2], boxes[:, 1] - boxes[:, 3] / 2]) / height
    fits = []
    for hz in np.arange(1.3, 2.5, 0.03):
        basis = np.column_stack([np.cos(2 * np.pi * hz * t), np.sin(2 * np.pi * hz * t), t**0, t, t**2])
        weights = np.linalg.lstsq(basis, edges, rcond=None)[0]
        fits.append((*(edges - basis @ weights).std(axis=0), *np.hypot(*weights[:2]), hz))
    width_rest, top_rest, width_step, top_step, hz = min(fits)
    speed_m_s = abs(boxes[-1, 0] - boxes[0, 0]) / t[-1] / height * STATURE_M
    return {
        "speed_m_s": speed_m_s,
        "cadence_hz": hz,
        "width_step": width_step,
        "width_rest": width_rest,
        "top_step": top_step,
        "top_rest": top_rest,
    }
