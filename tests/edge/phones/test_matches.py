"""One simulated scene through the core, in the native format and in each app's."""

import json
from functools import cache

import pytest

from support.apps import PLATFORMS, gravity_of, sensor_logger, sensor_spot
from vitag_edge.protocol import Matches
from vitag_tools.lab.simulator.scenes import Sensors, simulate
from vitag_tools.replay.driver import replay


@cache
def scene():
    """Without FTM, as the apps are. Motion alone then decides, so a wrong sign or axis would show."""
    return simulate("room", 1, 25, sensors=Sensors(no_ftm=1, no_quat=0, no_compass=0))


def matches(rewrite):
    messages = [
        message._replace(payload=payload)
        for message in scene().messages
        for payload in (rewrite(json.loads(message.payload)) if "/imu/" in message.topic else [message.payload])
    ]
    frames = [message.payload for _, message in replay(messages) if isinstance(message.payload, Matches)]
    return {(frame.t, match.track, match.device) for frame in frames for match in frame.matches}


@cache
def native(with_quat):
    def rewrite(batch):
        if not with_quat:
            batch |= {"gravity": gravity_of(batch).tolist(), "quat": None}
        return [json.dumps(batch).encode()]

    found = matches(rewrite)
    assert len(found) > 100
    return found


def agreement(first, second):
    return len(first & second) / len(first | second)


@pytest.mark.parametrize("platform", PLATFORMS)
def test_sensor_logger_gives_the_matches_of_a_native_phone_with_its_sensors(platform):
    assert agreement(matches(lambda batch: [sensor_logger(batch, platform)]), native(with_quat=False)) > 0.99


def test_sensor_spot_gives_the_native_matches():
    """Nearly: its samples come one at a time, and the pole learns a phone's clock from each arrival."""
    assert agreement(matches(sensor_spot), native(with_quat=True)) > 0.9


def test_the_signs_of_ios_left_as_they_are_would_give_other_matches():
    def rewrite(batch):
        acc = [[-value for value in sample] for sample in batch["acc"]]
        return [json.dumps(batch | {"acc": acc, "gravity": (-gravity_of(batch)).tolist(), "quat": None}).encode()]

    assert agreement(matches(rewrite), native(with_quat=False)) < 0.5
