"""Reduces a phone's IMU to what does not depend on how it is carried: turning, gait and direction of travel.

Every sample is used, since picking one a frame would alias the gait. The arithmetic is plain Python
because batches of ten are too short for NumPy to pay. Horizontal vectors are complex numbers.
"""

from __future__ import annotations

import cmath
import math
from typing import NamedTuple

Vector = tuple[float, float, float]
Quaternion = tuple[float, float, float, float]

GRAVITY_M_S2 = 9.81
# Time constants, in seconds.
TILT_S = 2.0  # the accelerometer's pull on "up", and the magnetometer's on "north"
BIAS_S = 1.0  # anything slower is not gait
LEAK_S = 0.25  # of the integrals from acceleration to speed and height
SMOOTHING_S = 0.04  # takes the heel strike out of the vertical acceleration, and delays it by as much
GAIT_S = 0.6  # about one step
DIRECTION_S = 2.5
POSTURE_S = (0.7, 3.0)  # the difference between these two views of "up" shows a phone being moved about

STILL_M_S2, WALKING_M_S2 = 0.2, 0.55  # RMS vertical acceleration, with the heel strike filtered out


class Motion(NamedTuple):
    at_s: float  # the time for which the next field holds
    vertical_m_s2: float  # its mean since the last reading
    yaw_rad: float  # turned about gravity since the first sample, anticlockwise
    step_energy: float  # square root of the RMS vertical acceleration, which makes it nearly linear in speed
    cadence_hz: float  # fades to 0 when standing
    east: float  # direction of travel; the length, 0 to 1, is its confidence
    north: float
    walked_x_s: float  # seconds walked along each axis of the frame in which `yaw_rad` is measured
    walked_y_s: float
    walking: float  # 0 to 1
    handling: float  # how far the phone's tilt has just changed
    screen_up: float


class ImuFilter:
    def __init__(self) -> None:
        self._up: Vector | None = None  # in the phone's axes, like `_north`
        self._north: Vector = (0.0, 1.0, 0.0)
        self._has_compass = False
        self._posture = [(0.0, 0.0, 0.0), (0.0, 0.0, 0.0)]
        self._yaw = 0.0
        self._walked = 0j
        self._vertical_bias, self._level_bias = GRAVITY_M_S2, 0j
        self._vertical = self._vertical_speed = self._height = 0.0  # vertical acceleration, speed and position
        self._vertical_power = self._speed_power = 0.0
        self._forward = self._pointing = 0j  # both kept in the turning frame, so that they do not lag a turn
        self._forward_scale = 0.0
        self._heading = 1 + 0j
        self._unread_s = self._time_sum = self._vertical_sum = 0.0  # integrals since the last reading

    def step(
        self,
        at_s: float,
        dt: float,
        acc: Vector,
        gyro: Vector,
        mag: Vector | None,
        quat: Quaternion | None,
        gravity: Vector | None,
    ) -> None:
        (ux, uy, uz), (nx, ny, nz) = self._orient(dt, acc, gyro, mag, quat, gravity)
        ex, ey, ez = ny * uz - nz * uy, nz * ux - nx * uz, nx * uy - ny * ux
        ax, ay, az = acc
        self._yaw += (gyro[0] * ux + gyro[1] * uy + gyro[2] * uz) * dt
        self._heading = cmath.rect(1, self._yaw)

        vertical = ax * ux + ay * uy + az * uz
        level = complex(ax * ex + ay * ey + az * ez, ax * nx + ay * ny + az * nz)
        pull = dt / (BIAS_S + dt)
        self._vertical_bias += pull * (vertical - self._vertical_bias)
        self._level_bias += pull * (level - self._level_bias)
        vertical -= self._vertical_bias
        level = (level - self._level_bias) / self._heading

        keep = LEAK_S / (LEAK_S + dt)
        self._vertical += dt / (SMOOTHING_S + dt) * (vertical - self._vertical)
        self._vertical_speed = keep * (self._vertical_speed + vertical * dt)
        self._height = keep * (self._height + self._vertical_speed * dt)
        swing = self._vertical_speed - self._height / LEAK_S  # the leak's own drift taken out
        pull = dt / (GAIT_S + dt)
        self._vertical_power += pull * (self._vertical * self._vertical - self._vertical_power)
        self._speed_power += pull * (swing * swing - self._speed_power)

        # A walker vaults over each leg, slowing on the way up and speeding up on the way down.
        # Level acceleration that goes with falling therefore points forward.
        pull = dt / (DIRECTION_S + dt)
        self._forward += pull * (-level * self._vertical_speed - self._forward)
        self._forward_scale += pull * (abs(level * self._vertical_speed) - self._forward_scale)
        # A phone that is being read points ahead with its top edge, or with its back as it is raised.
        reading = _share((uz - 0.3) / 0.3)
        self._pointing += 3 * pull * (reading * complex(ey - ez, ny - nz) / self._heading - self._pointing)

        self._walked += self.walking * self._heading * dt
        self._unread_s += dt
        self._time_sum += at_s * dt
        self._vertical_sum += self._vertical * dt

    def read(self) -> Motion:
        """The state now. There must have been a sample since the last reading."""
        dt = self._unread_s
        at_s, vertical_m_s2 = self._time_sum / dt - SMOOTHING_S, self._vertical_sum / dt
        self._unread_s = self._time_sum = self._vertical_sum = 0.0
        up = self._up or (0.0, 0.0, 1.0)
        for index, span_s in enumerate(POSTURE_S):
            self._posture[index] = _blend(self._posture[index], up, dt / (span_s + dt))
        walking = self.walking
        cadence_hz = math.sqrt(self._vertical_power / (self._speed_power + 1e-5)) / math.tau
        direction = self._pointing / max(1.0, abs(self._pointing)) + self._forward / (self._forward_scale + 0.01)
        direction *= self._has_compass * walking * self._heading / max(1.8, abs(direction))
        return Motion(
            at_s,
            vertical_m_s2,
            self._yaw,
            self._vertical_power**0.25,
            walking * min(cadence_hz, 4.0),
            direction.real,
            direction.imag,
            self._walked.real,
            self._walked.imag,
            walking,
            math.dist(*self._posture),
            up[2],
        )

    @property
    def walking(self) -> float:
        return _share((math.sqrt(self._vertical_power) - STILL_M_S2) / (WALKING_M_S2 - STILL_M_S2))

    def _orient(
        self, dt: float, acc: Vector, gyro: Vector, mag: Vector | None, quat: Quaternion | None, gravity: Vector | None
    ) -> tuple[Vector, Vector]:
        """Up and north in the phone's axes: from its own quaternion, or else by a complementary filter."""
        first = self._up is None
        if quat and any(quat):
            w, x, y, z = quat
            up = (2 * (x * z - w * y), 2 * (y * z + w * x), 1 - 2 * (x * x + y * y))
            north = (2 * (x * y + w * z), 1 - 2 * (x * x + z * z), 2 * (y * z - w * x))
            self._has_compass = True
        else:
            pull = dt / (TILT_S + dt)
            up = _unit(gravity or acc)
            if self._up and not gravity:
                up = _unit(_blend(_turn(self._up, gyro, dt), _scale(acc, 1 / GRAVITY_M_S2), pull))
            north = _turn(self._north, gyro, dt)
            if mag and any(mag):
                north = _blend(north, _level(mag, up), pull if self._has_compass else 1.0)
            north = _level(north, up)
            self._has_compass = bool(mag and any(mag))
        if first:
            self._posture = [up, up]
        self._up, self._north = up, north
        return up, north


def _share(value: float) -> float:
    return 0.0 if value < 0 else 1.0 if value > 1 else value


def _scale(v: Vector, factor: float) -> Vector:
    return v[0] * factor, v[1] * factor, v[2] * factor


def _unit(v: Vector) -> Vector:
    length = math.hypot(*v)
    return _scale(v, 1 / length) if length > 1e-9 else (1.0, 0.0, 0.0)


def _blend(a: Vector, b: Vector, share: float) -> Vector:
    return a[0] + share * (b[0] - a[0]), a[1] + share * (b[1] - a[1]), a[2] + share * (b[2] - a[2])


def _level(v: Vector, up: Vector) -> Vector:
    """The direction of the part of `v` that is horizontal."""
    along = v[0] * up[0] + v[1] * up[1] + v[2] * up[2]
    return _unit((v[0] - along * up[0], v[1] - along * up[1], v[2] - along * up[2]))


def _turn(v: Vector, gyro: Vector, dt: float) -> Vector:
    """A direction fixed in the world, as the phone sees it after turning for `dt`."""
    (x, y, z), (p, q, r) = v, gyro
    return x + (y * r - z * q) * dt, y + (z * p - x * r) * dt, z + (x * q - y * p) * dt
