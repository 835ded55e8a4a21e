"""Writes a native IMU batch again as the apps would send it, following their own documentation."""

import json

import numpy as np
from scipy.spatial.transform import Rotation

EPOCH_NS = 1_700_000_000 * 10**9
PLATFORMS = ("android", "android-total", "ios", "ios-standardised")


def pose_of(batch):
    return Rotation.from_quat(np.array(batch["quat"])[:, [1, 2, 3, 0]])


def gravity_of(batch):
    return pose_of(batch).apply([0, 0, 9.81], inverse=True)


def sensor_logger(batch, platform, without=(), epoch_ns=EPOCH_NS):
    """One message. On iOS north is along x, and acceleration and gravity are negated unless standardised."""
    sign, gravity, pose = -1 if platform == "ios" else 1, gravity_of(batch), pose_of(batch)
    if platform.startswith("ios"):
        pose = Rotation.from_euler("z", -90, degrees=True) * pose
    sensors = {
        "accelerometer": sign * (batch["acc"] - gravity),
        "gravity": sign * gravity,
        "gyroscope": batch["gyro"],
        "magnetometer": batch["mag"],
        "orientation": pose.as_quat(),
        "accelerometeruncalibrated": sign * np.array(batch["acc"]) / (9.81 if platform == "ios" else 1),
    } | ({"totalacceleration": batch["acc"]} if platform == "android-total" else {})
    times = [epoch_ns + round(t * 1e9) for t in batch["t"]]
    entries = [{"name": "network", "time": times[0], "values": {"type": "wifi", "isConnected": None}}]
    for name in sorted(sensors.keys() - set(without)):
        keys = ("qx", "qy", "qz", "qw") if name == "orientation" else "xyz"
        for time, values in zip(times, np.array(sensors[name]).tolist(), strict=True):
            entries.append({"name": name, "time": time, "accuracy": 3, "values": dict(zip(keys, values, strict=True))})
    return json.dumps({"messageId": 0, "sessionId": "s", "deviceId": "not-its-id", "payload": entries}).encode()


def sensor_spot(batch, without=()):
    """One message for each reading."""
    for t, acc, gyro, mag, (w, *xyz) in zip(*(batch[key] for key in ("t", "acc", "gyro", "mag", "quat")), strict=True):
        sensors = {"rotation_vector": [*xyz, w, -1], "accelerometer": acc, "magnetic_field": mag, "gyroscope": gyro}
        for name, values in sensors.items():
            if name not in without:
                event = {"type": f"android.sensor.{name}", "timestamp": round(t * 1e9), "values": values}
                yield json.dumps(event).encode()
