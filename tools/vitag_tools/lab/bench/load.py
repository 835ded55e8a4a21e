"""A scene of an exact size: everyone is in every frame, and every phone streams throughout."""

from __future__ import annotations

from collections.abc import Iterator

import msgspec
import numpy as np
from numpy.random import Generator

from vitag_edge.protocol import Detection, Frame, Range, Topic
from vitag_edge.site import PHONE_HEIGHT_M, Mount, Site, Zone
from vitag_edge.storage.recording import Recorded
from vitag_edge.tracking.camera import Vectors
from vitag_engines.signature import Floats
from vitag_tools.lab.simulator.crowds import ZONE
from vitag_tools.lab.simulator.imu import simulate_imu
from vitag_tools.lab.simulator.scenes import ZED_2
from vitag_tools.lab.simulator.steps import steps_along

POLE = "bench"
HEIGHT_M, PITCH_DEG, STATURE_M = 3.0, 17.0, 1.7
SITE = Site(Mount(HEIGHT_M, PITCH_DEG, heading_deg=0.0), ZED_2, ftm_offset_m=0.0, zones=[Zone("crossing", ZONE)])
FRAMES_PER_S, IMU_HZ, BATCH_SAMPLES, RANGES_PER_S = 10, 50, 10, 3


def full_load(people: int, phones: int, duration_s: float) -> list[Recorded]:
    """People walk in circles, and nobody hides anybody. Phones beyond the number of people are out of view."""
    rng = np.random.default_rng([people, phones])
    t = np.arange(round((duration_s + 1) * FRAMES_PER_S)) / FRAMES_PER_S
    count = max(people, phones)
    centres = rng.uniform(-3.5, 3.5, count) + 1j * rng.uniform(7, 14, count)
    radii_m, speeds_m_s = rng.uniform(1.5, 3, count), rng.uniform(0.9, 1.5, count) * rng.choice([-1, 1], count)
    walks = centres + radii_m * np.exp(1j * (rng.uniform(0, 2 * np.pi, count) + t[:, None] * speeds_m_s / radii_m))

    messages = list(_frames(rng, t, walks[:, :people]))
    for phone in range(phones):
        messages += _stream(rng, t, walks[:, phone], f"phone-{phone}")
    return sorted(message for message in messages if message.arrived_s < duration_s)


def _frames(rng: Generator, t: Floats, walks: Vectors) -> Iterator[Recorded]:
    # Ahead and down from the camera to the middle of each body, turned into the camera's own axes.
    ray = (walks.imag + 1j * (HEIGHT_M - STATURE_M / 2)) * np.exp(-1j * np.radians(PITCH_DEG))
    sizes_m = np.broadcast_arrays(walks.real, ray.imag, 0.5, STATURE_M * np.cos(np.radians(PITCH_DEG)))
    boxes = np.stack(sizes_m, axis=2) * ZED_2.fx / ray.real[..., None] + [ZED_2.cx, ZED_2.cy, 0, 0]
    boxes, depths_m = rng.normal(boxes, 1).round(1).tolist(), rng.normal(ray.real, 0.1).round(2).tolist()
    for now_s, *shot in zip(t.tolist(), boxes, depths_m, strict=True):
        seen = [Detection(track, box, depth_m) for track, (box, depth_m) in enumerate(zip(*shot, strict=True))]
        yield Recorded(now_s, str(Topic(POLE, "tracks")), msgspec.json.encode(Frame(now_s, seen)))


def _stream(rng: Generator, walk_t: Floats, walk: Vectors, device: str) -> Iterator[Recorded]:
    t = np.arange(rng.uniform(0, BATCH_SAMPLES / IMU_HZ), walk_t[-1], 1 / IMU_HZ)
    columns = {"t": t, **simulate_imu(rng, t, walk, steps_along(rng, walk_t, walk, STATURE_M), 0.0)._asdict()}
    rounded = {name: column.round(3).tolist() for name, column in columns.items()}
    for start in range(0, len(t), BATCH_SAMPLES):
        batch = {name: column[start : start + BATCH_SAMPLES] for name, column in rounded.items()}
        yield Recorded(batch["t"][-1], str(Topic(POLE, "imu", device)), msgspec.json.encode(batch))

    t = np.arange(t[BATCH_SAMPLES] + rng.uniform(0, 1 / RANGES_PER_S), walk_t[-1], 1 / RANGES_PER_S)
    ranges_m = rng.normal(np.hypot(np.abs(np.interp(t, walk_t, walk)), HEIGHT_M - PHONE_HEIGHT_M), 0.5)
    for now_s, range_m in np.column_stack([t, ranges_m]).round(3).tolist():
        yield Recorded(now_s, str(Topic(POLE, "ftm", device)), msgspec.json.encode(Range(range_m, now_s, 0.4)))
