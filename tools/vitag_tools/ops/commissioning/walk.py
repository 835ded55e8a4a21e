"""FTM offset and heading, from a phone that the pole's own matcher finds by its motion alone."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from vitag_edge.association.calibration import SETTLED_FRAME
from vitag_edge.association.channels import RANGE, compass_course, predicted_course
from vitag_edge.config import Config
from vitag_edge.protocol import Frame, Matches, Message, Range, Refused, Topic, decode
from vitag_edge.site import Mount, Site
from vitag_edge.storage.recording import Recorded
from vitag_engines.errors import UserError
from vitag_engines.signature import Floats
from vitag_tools.ops.commissioning.ground import GroundFit, fit_ground
from vitag_tools.replay.driver import open_pipeline, settings_of

SHORTEST_MATCH_S = 15.0
FEWEST_RANGES = 20
WORST_RANGE_RESIDUAL_M = 1.5
WORST_HEADING_RESIDUAL_DEG = 35.0


@dataclass(frozen=True)
class Estimate:
    value: float
    residual: float  # the median miss of one sample
    samples: int


@dataclass(frozen=True)
class Survey:
    ground: GroundFit
    matched_s: float
    ftm_offset_m: Estimate | None  # None for a phone that does not range
    heading_deg: Estimate | None  # None where its compass is missing or unsteady


def survey(messages: Sequence[Recorded], device: str, source: str) -> Survey:
    settings = settings_of(messages[0] if messages else None, source=source)
    topics = {
        kind: str(Topic(settings.pole, kind, device * (kind in ("imu", "ftm"))))
        for kind in ("site", "tracks", "imu", "ftm")
    }
    site = settings_of([m for m in messages if m.topic == topics["site"]][-1], source=source).site
    if site.camera is None:
        raise UserError(f"{source}: site.camera: the camera has not reported its lens. Run `vitag doctor`.")
    if not any(message.topic == topics["imu"] for message in messages):
        raise UserError(f"{source}: no IMU data came from {device}. Check --device, and that the phone is streaming.")
    frames = [frame for m in messages if m.topic == topics["tracks"] and (frame := _read(m, Frame))]
    ground = fit_ground(frames, site.camera)

    # The offset may be anything yet, so the matcher is not shown the ranges.
    pipeline = open_pipeline(
        Config(settings.pole, Site(Mount(ground.height_m, ground.pitch_deg), site.camera, site.ap))
    )
    distances, turns, ranges = [], [], []
    for message in messages:
        phone = pipeline.scene.phones.get(device)
        if message.topic == topics["ftm"] and phone and (ftm := _read(message, Range)):
            ranges.append((message.arrived_s if ftm.t is None else ftm.t + phone.clock.offset_s, ftm.range_m))
        elif message.topic in (topics["imu"], topics["tracks"]):
            published = pipeline.receive(message.topic, message.payload, message.arrived_s)
            if published and isinstance(published[-1].payload, Matches) and (matching := pipeline.latest):
                window = matching.window
                for pair in matching.confident if window.slid else ():
                    if window.unseen_s[pair.person] == 0:
                        prediction = matching.prediction[:, pair.person]
                        distances.append((window.at_s, window.step_s, prediction[-1, RANGE]))
                        compass = compass_course(window.streams, 0.0)[SETTLED_FRAME, pair.phone]
                        turns.append(predicted_course(prediction[SETTLED_FRAME]) * np.conj(compass))

    times_s, steps_s, distances_m = np.array(distances).reshape(-1, 3).T
    if steps_s.sum() < SHORTEST_MATCH_S:
        raise UserError(
            f"{device} was matched to a walker for only {steps_s.sum():.0f} s. "
            "Walk alone in view for a minute, with the phone flat in your hand, and turn every few steps."
        )
    offset = _offset(np.array(ranges), times_s, distances_m) if ranges else None
    return Survey(ground, float(steps_s.sum()), offset, _heading(np.array(turns)))


def _read(message: Recorded, kind: type[Message]) -> Message | None:
    try:
        return decode(message.payload, kind)
    except Refused:
        return None


def _offset(ranges: Floats, times_s: Floats, distances_m: Floats) -> Estimate:
    ranged_s, ranges_m = ranges.T
    matched = np.abs(ranged_s[:, None] - times_s).min(axis=1) < 0.15
    residuals_m = (ranges_m - np.interp(ranged_s, times_s, distances_m))[matched]
    if len(residuals_m) < FEWEST_RANGES:
        raise UserError(f"only {len(residuals_m)} FTM ranges came during the walk. Check the bridge, or walk longer.")
    offset_m = float(np.median(residuals_m))
    if (residual_m := float(np.median(np.abs(residuals_m - offset_m)))) > WORST_RANGE_RESIDUAL_M:
        raise UserError(
            f"FTM ranges miss the camera's by {residual_m:.1f} m. "
            "Check that site.ap is where the AP stands, and that the bridge has this AP's BSSID."
        )
    return Estimate(offset_m, residual_m, len(residuals_m))


def _heading(turns: Floats) -> Estimate | None:
    turns = turns[np.abs(np.nan_to_num(turns)) > 0.3]
    if len(turns) < 50:
        return None
    residual_deg = float(np.median(np.abs(np.angle(turns / turns.sum(), deg=True))))
    heading_deg = float(np.angle(turns.sum(), deg=True) % 360)
    return Estimate(heading_deg, residual_deg, len(turns)) if residual_deg < WORST_HEADING_RESIDUAL_DEG else None
