"""Scripted walks, and ways to change a recording, for tests of the core."""

import json
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
import pytest

from vitag_edge.protocol import Alert, Matches
from vitag_tools.lab.simulator.scenes import START_S, Sensors, draw_pole, record
from vitag_tools.replay.driver import open_pipeline, replay

SHARED = Path(__file__).parents[3] / "shared"
needs_shared = pytest.mark.skipif(not SHARED.exists(), reason="the benchmark and data in ../shared are absent")

T = np.arange(-10, 200, 0.1)
# Twenty seconds of distinctive walking to the left of the usual zone, ending at (-5, 7).
WARM_UP = [(0, -4 + 10j), (4, -7 + 12j), (8, -8 + 8j), (12, -4.5 + 5.5j), (16, -4 + 10j), (20, -5 + 7j)]


def path(*waypoints):
    """Through (seconds, place) waypoints, with the corners rounded."""
    times, places = zip(*waypoints, strict=True)
    walk = np.interp(np.arange(-10.7, 200.65, 0.1), times, np.array(places, complex))
    return np.convolve(walk, np.hanning(15) / np.hanning(15).sum(), "valid")[: len(T)]


def scripted(walkers, duration_s, seed=0, **site):
    pole = draw_pole(seed)
    pole = replace(pole, roughness=0.6, site=msgspec.structs.replace(pole.site, **site))
    return record(np.random.default_rng(seed), T, walkers, duration_s, pole, Sensors())


def run(messages):
    """What the core publishes, and the core."""
    pipelines = []
    published = list(replay(messages, core=lambda config: pipelines.append(open_pipeline(config)) or pipelines[0]))
    return published, pipelines[0]


def alerts(published):
    """Seconds into the scene, device and data."""
    return [
        (at_s - START_S, message.topic.rsplit("/", 1)[1], message.payload.data)
        for at_s, message in published
        if isinstance(message.payload, Alert)
    ]


def matched(published):
    """For each frame: seconds into the scene, and device to (track, p)."""
    return [
        (at_s - START_S, {match.device: (match.track, match.p) for match in message.payload.matches})
        for at_s, message in published
        if isinstance(message.payload, Matches)
    ]


def share_matched(published, device, start_s, end_s):
    return np.mean([device in matches for at_s, matches in matched(published) if start_s <= at_s < end_s])


def devices(scene):
    return sorted({device for frame in scene.truth["frames"] for device in frame["positions"]})


def edited(messages, topic_part, change):
    """`change(seconds into the scene, payload)` edits a payload in place, or returns False to drop the message."""
    result = []
    for message in messages:
        if topic_part in message.topic:
            payload = json.loads(message.payload)
            if change(message.arrived_s - START_S, payload) is False:
                continue
            message = message._replace(payload=json.dumps(payload).encode())
        result.append(message)
    return result


def with_message(messages, at_s, kind, payload):
    extra = messages[0]._make((START_S + at_s, f"vitag/v1/sim/{kind}", json.dumps(payload).encode()))
    return sorted([*messages, extra])
