"""What a phone feels as its owner walks.

The hand-held gait spans the cadences, bounce and compass errors of real Android walks (the Indoor Location
Competition 2020 data). No such data was at hand for the other ways of carrying, so their ranges are wide.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.interpolate import CubicSpline
from scipy.spatial.transform import Rotation

from vitag_edge.association.window import Vectors
from vitag_edge.phones.imu_filter import GRAVITY_M_S2
from vitag_engines.signature import Floats
from vitag_tools.lab.simulator.noise import ease, log_uniform, moments, pulse, wander


class Imu(NamedTuple):
    acc: Floats
    gyro: Floats
    mag: Floats
    quat: Floats


class Carry(NamedTuple):
    """One way of holding a phone. The body's axes are x forward, y left and z up."""

    pose_rad: tuple[float, float, float]  # yaw, pitch and roll; all zero is screen up with the top edge forward
    bounce: float  # against a typical one
    surge: complex  # level acceleration at each step against the vertical; off the real axis it is not forward
    swing_rad: float  # of the limb, at each stride
    twist_rad: float  # about the vertical, at each stride
    harshness: float  # the strength of the harmonics
    fidget_rad: float


def _carry(rng: Generator) -> Carry:
    uniform, normal = rng.uniform, rng.normal
    anywhere, upright = uniform(-np.pi, np.pi), rng.choice([-1, 1]) * normal(1.5, 0.2)

    def surge(low: float, high: float, skew_rad: float) -> complex:
        return uniform(low, high) * np.exp(1j * normal(0, skew_rad))

    match rng.choice(["hand", "pocket", "bag", "swinging", "ear"], p=[0.38, 0.28, 0.22, 0.07, 0.05]):
        case "hand":
            pose = normal(0, 0.15), uniform(0, 0.9), normal(0, 0.12)
            return Carry(pose, uniform(0.7, 1.2), surge(0.15, 0.7, 0.5), 0.02, uniform(0.01, 0.12), 0.2, 0.05)
        case "pocket":
            pose = anywhere, upright, normal(0, 0.3)
            return Carry(
                pose, uniform(0.8, 1.6), surge(0.3, 1.2, 0.9), uniform(0.1, 0.4), uniform(0.05, 0.3), 0.6, 0.03
            )
        case "bag":
            pose = anywhere, rng.choice([upright, uniform(-1.5, 1.5)]), rng.choice([normal(0, 0.3), anywhere])
            return Carry(pose, uniform(0.8, 1.5), surge(0, 0.4, 3.0), uniform(0, 0.12), uniform(0.02, 0.25), 0.45, 0.09)
        case "swinging":
            pose = normal(0, 0.3), normal(-0.6, 0.4), upright
            return Carry(pose, uniform(0.7, 1.3), surge(0.1, 0.7, 1.0), uniform(0.2, 0.5), uniform(0.1, 0.3), 0.3, 0.1)
        case _:
            pose = normal(np.pi, 0.4), normal(0.6, 0.2), upright
            return Carry(pose, uniform(0.7, 1.1), surge(0.15, 0.6, 0.5), 0.02, uniform(0.02, 0.08), 0.2, 0.15)


def _facing(rng: Generator, t: Floats, velocity: Vectors) -> Floats:
    """People face roughly where they go, a little ahead of a turn, and look about when they stand."""
    speed = np.abs(velocity)
    moving = speed > min(0.25, speed.max() / 2)
    course = np.interp(t + rng.normal(0.05, 0.15), t[moving], np.unwrap(np.angle(velocity[moving])))
    idle = 1 - ease(speed / 0.5)
    return course + rng.uniform(0.01, 0.09) * wander(rng, t, 2.5) + idle * rng.uniform(0, 0.7) * wander(rng, t, 5)


def _carried(rng: Generator, t: Floats, stride_rad: Floats, vigour: Floats) -> tuple[Floats, Floats]:
    """Acceleration in the body's axes, and the phone's twist, swing, yaw, pitch and roll against the body."""
    carry = _carry(rng)
    step_rad = 2 * stride_rad

    def harmonics(strength: float) -> Floats:
        weights = {1: 0.5, 3: 0.6, 4: 1.0, 5: 0.4, 6: 0.5, 8: 0.3}  # multiples of the stride's rate
        phases = rng.uniform(0, 2 * np.pi, len(weights))
        waves = np.cos(np.outer(stride_rad, list(weights)) + phases)
        return waves @ (strength * rng.uniform(0.3, 1.4, len(weights)) * list(weights.values()))

    vertical = np.cos(step_rad) + harmonics(carry.harshness)
    level = -carry.surge * np.sin(step_rad + rng.normal(0, 0.5))
    level = level + 1j * rng.uniform(0.1, 0.5) * np.sin(stride_rad) + 2 * carry.swing_rad * np.cos(stride_rad)
    level = level + (abs(carry.surge) + 0.1) * (harmonics(2 * carry.harshness) + 1j * harmonics(2 * carry.harshness))
    acc = (carry.bounce * vigour)[:, None] * np.column_stack([level.real, level.imag, vertical])
    acc += (rng.uniform(0.01, 0.12) + 0.1 * vigour)[:, None] * np.column_stack([wander(rng, t, 0.15) for _ in "xyz"])

    sway = np.minimum(vigour / 2, 1.2)
    yaw, pitch, roll = (angle + carry.fidget_rad * wander(rng, t, rng.uniform(2, 8)) for angle in carry.pose_rad)
    twist = carry.twist_rad * sway * np.sin(stride_rad + rng.uniform(0, 2 * np.pi))
    return acc, np.column_stack([twist, carry.swing_rad * sway * np.sin(stride_rad), yaw, pitch, roll])


def _about(axis: int, angle_rad: Floats) -> Rotation:
    quat = np.zeros((len(angle_rad), 4))
    quat[:, axis], quat[:, 3] = np.sin(angle_rad / 2), np.cos(angle_rad / 2)
    return Rotation.from_quat(quat)


def feel(rng: Generator, t: Floats, walk_t: Floats, walk: Vectors, heading_rad: float, stature_m: float) -> Imu:
    """The sensors at the times `t`, for a walk in a ground frame whose +y has this magnetic bearing."""
    path = CubicSpline(walk_t, walk * np.exp(-1j * heading_rad))
    velocity, push, dt = path(t, 1), path(t, 2), t[1] - t[0]
    speed = np.abs(velocity)

    cadence_hz = rng.normal(1.8, 0.15) * (np.maximum(speed, 0.3) / 1.25) ** rng.uniform(0.25, 0.5)
    cadence_hz *= (1.7 / stature_m) ** 0.5 * (1 + 0.025 * wander(rng, t, 1.5))
    stride_rad = np.pi * np.cumsum(cadence_hz) * dt + rng.uniform(0, 2 * np.pi)
    vigour = 3.0 * np.exp(rng.normal(0, 0.33)) * (speed / 1.25) ** rng.uniform(1.0, 1.7)
    vigour *= np.exp(rng.uniform(0.04, 0.15) * wander(rng, t, rng.uniform(1, 4)))

    acc, angles = _carried(rng, t, stride_rad, vigour)
    for start_s in moments(rng, t, 150):  # the phone is taken out or put away
        change = ease((t - start_s) / rng.uniform(1, 2.5))[:, None]
        acc_after, angles_after = _carried(rng, t, stride_rad, vigour)
        acc, angles = acc + change * (acc_after - acc), angles + change * (angles_after - angles)
        acc += 8 * change * (1 - change) * np.column_stack([wander(rng, t, 0.25) for _ in "xyz"])
    for start_s in moments(rng, t, 60):  # a jostle
        acc[:, 2] += rng.uniform(0.3, 2) * pulse(t, start_s, rng.uniform(0.3, 1.5), 0.2) * wander(rng, t, 0.2)

    facing = _facing(rng, t, velocity)
    twist, swing, yaw, pitch, roll = angles.T
    pose = (
        _about(2, facing + twist) * _about(1, swing) * _about(2, yaw - np.pi / 2) * _about(0, pitch) * _about(1, roll)
    )
    level = (acc[:, 0] + 1j * acc[:, 1]) * np.exp(1j * facing) + push
    force = np.column_stack([level.real, level.imag, acc[:, 2] + GRAVITY_M_S2])
    gyro = (pose[:-1].inv() * pose[1:]).as_rotvec() / dt
    gyro = np.vstack([gyro[:1], gyro]) * rng.normal(1, 0.01) + rng.normal(0, log_uniform(rng, 0.001, 0.015), 3)

    # A compass has a bias of its own, now and then a gross one, and is bent by the steel that it passes.
    bias_rad = rng.normal(0, rng.choice([0.2, 0.55, 2.0], p=[0.62, 0.34, 0.04]))
    compass_rad = bias_rad + log_uniform(rng, 0.04, 0.4) * wander(rng, np.cumsum(speed + 0.02) * dt, rng.uniform(5, 25))
    believed = _about(2, compass_rad) * pose
    return Imu(
        acc=pose.apply(force, inverse=True) + rng.normal(0, 0.05, 3) + rng.normal(0, 0.03, force.shape),
        gyro=gyro + rng.normal(0, 0.004, gyro.shape),
        mag=believed.apply([0, rng.uniform(15, 35), rng.uniform(-45, -25)], inverse=True)
        + rng.normal(0, 0.5, gyro.shape),
        quat=believed.as_quat()[:, [3, 0, 1, 2]],
    )
