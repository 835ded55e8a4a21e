"""The paper's first baseline: pedestrian dead reckoning, compared with each track's shape by Procrustes analysis."""

from __future__ import annotations

import numpy as np
from scipy.ndimage import median_filter
from scipy.signal import find_peaks

from vitag_engines.signature import Floats
from vitag_tools.lab.paper.sequence import ACC, MAG, Stream, nearest
from vitag_tools.lab.paper.windows import Verdict, Windows

STRIDE_M = 0.8
STEP_PROMINENCE_M_S2 = 3.0
COMPASS_MEDIAN_S = 2.0  # 200 samples at the paper's 100 Hz


def reckon(stream: Stream) -> Floats:
    """[S, (east, north)]: metres from the start, taking a stride towards the phone's top edge at each step."""
    acc, mag = stream.imu[:, ACC], stream.imu[:, MAG]
    strength = np.linalg.norm(acc, axis=1)
    east = np.cross(mag, acc)
    bearing = np.arctan2(east[:, 1] * strength, np.cross(acc, east)[:, 1])
    size = max(1, round(COMPASS_MEDIAN_S * len(acc) / (np.ptp(stream.at_s) + 1)))
    bearing = np.arctan2(median_filter(np.sin(bearing), size), median_filter(np.cos(bearing), size))
    steps, _ = find_peaks(strength, prominence=STEP_PROMINENCE_M_S2)
    strides = np.zeros((len(acc), 2))
    strides[steps] = STRIDE_M * np.column_stack([np.sin(bearing[steps]), np.cos(bearing[steps])])
    return strides.cumsum(axis=0)


def disparity(a: Floats, b: Floats) -> Floats:
    """`scipy.spatial.procrustes` for stacks of matrices: 0 for the same shape, however moved, turned or scaled."""
    singular = np.linalg.svd(_shape(a).swapaxes(-1, -2) @ _shape(b), compute_uv=False)
    return 1 - singular.sum(axis=-1) ** 2


def match(windows: Windows) -> Verdict:
    sequence = windows.sequence
    places = np.zeros(sequence.ftm.shape)
    for phone, stream in enumerate(sequence.streams):
        places[:, phone] = reckon(stream)[nearest(stream.at_s, sequence.at_s)]
    camera = windows.of_tracks(sequence.boxes[..., :3])[windows.cell_row].astype(np.float64)
    phones = windows.of_phones(np.concatenate([places, sequence.ftm[..., :1]], axis=2))[windows.cell_column]

    # The walk is stretched to the track's length in pixels.
    walked_m, moved_px = (np.linalg.norm(x[:, -1, :2] - x[:, 0, :2], axis=1) for x in (phones, camera))
    stretch = np.divide(moved_px, walked_m, out=np.ones(len(phones)), where=walked_m > 0)
    phones[..., :2] = (phones[..., :2] - phones[:, :1, :2]) * stretch[:, None, None]
    return windows.decide(disparity(camera, phones))


def _shape(points: Floats) -> Floats:
    points = points.copy()
    points[..., -1, -1] += 0.1 * (np.ptp(points, axis=-2).max(axis=-1) == 0)  # one point has no shape
    points -= points.mean(axis=-2, keepdims=True)
    return points / np.linalg.norm(points, axis=(-2, -1), keepdims=True)
