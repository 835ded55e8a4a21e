"""Checks a phone's sensors against physics and against each other, a second of samples at a time.

Each limit lies far outside what real phones do in a hand or a jogger's pocket. The mistakes that they catch, such as
a wrong unit, sign or order of axes, are gross and last.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

from vitag_edge.phones.imu_filter import Quaternion, Vector
from vitag_edge.protocol import Fault

REMEDIES: dict[Fault, str] = {
    "time_unit": "the sensors' clock runs far too fast. Send t in seconds",
    "acc_unit": "the accelerometer does not show gravity's 9.8 m/s². Send m/s², not g, and leave gravity in",
    "acc_sign": "the accelerometer and the orientation point opposite ways. Lying face up, z must be +9.8",
    "gyro_unit": "the gyroscope reports far more turning than there is. Send rad/s, not degrees",
    "gyro_stuck": "the gyroscope reports nothing while the phone moves",
    "gyro_axes": "the gyroscope turns another way than the other sensors. Check the sign and order of their axes",
    "quat": "the quaternion does not follow the other sensors, and is left out. Send w, x, y, z, from phone to world",
    "gravity": "the gravity column does not follow the other sensors, and is left out",
    "mag": "the magnetometer does not show the Earth's field, and is left out. Send calibrated µT",
    "range_clock": "FTM ranges are stamped by another clock than the IMU's, so the pole relates each to its own",
}
DISABLING: frozenset[Fault] = frozenset({"time_unit", "acc_unit", "acc_sign", "gyro_axes"})
BAD_GYRO: frozenset[Fault] = frozenset({"gyro_unit", "gyro_stuck"})  # a sound quaternion can stand in

SEGMENT_S, WINDOW_S = 0.095, 1.0  # samples are summed over the first, and judged over the second
GAP_S = 0.1  # nothing is known of how the phone turned in a longer one
FORCE_M_S2 = (5.0, 25.0)
FIELD_UT = (5.0, 300.0)
BRISK_RAD_S, FASTEST_RAD_S = 3.0, 12.0  # RMS; a jogger's pocket reaches about 6
TURNING_RAD_S = 0.15  # RMS; two sensors that show less cannot be compared
SHAKING_M_S2 = 0.3
LEAST_COHERENCE = 0.6
# The attitude of a real phone in a pocket can drift by over 40 degrees.
SAME_WAY, OPPOSITE_WAY = math.cos(math.radians(70)), math.cos(math.radians(150))
OUT_OF_SCALE = 10.0
LEAST_CORRELATION = 0.3
TIME_LEAP_S = 5.0  # from one message to the next; a clock that steps leaps once, and one in milliseconds each time
# A fault is raised when bad windows outnumber good ones by so many, and cleared when good ones make up for them.
WINDOWS_TO_RAISE: dict[Fault, int] = {"acc_unit": 2, "gyro_unit": 2, "gyro_axes": 5}
USUAL_WINDOWS, MOST_WINDOWS = 3, 8

Verdicts = Iterator[tuple[Fault, bool]]  # True for bad. What a window cannot judge is left out.
ZERO = (0.0, 0.0, 0.0)


class _Comparison:
    """How another sensor says that the phone has turned, beside what the gyroscope says."""

    def __init__(self) -> None:
        self.gyro = self.other = self.product = 0.0  # sums of squared angles, and of their products
        self.vector = ZERO  # the sum of its readings, or for a quaternion of its "up"
        self.count = 0

    def add(self, vector: Vector, by_gyro: Vector, by_other: Vector) -> None:
        self.gyro += _dot(by_gyro, by_gyro)
        self.other += _dot(by_other, by_other)
        self.product += _dot(by_gyro, by_other)
        self.vector, self.count = _add(self.vector, vector), self.count + 1

    def add_direction(self, before: Vector, now: Vector, turn: Vector) -> None:
        if scale := math.hypot(*now):
            seen = ((now[0] - before[0]) / scale, (now[1] - before[1]) / scale, (now[2] - before[2]) / scale)
            x, y, z = _cross(now, turn)
            self.add(now, (x / scale, y / scale, z / scale), seen)

    def turned(self, squares: float) -> bool:
        return squares > self.count * (TURNING_RAD_S * SEGMENT_S) ** 2

    @property
    def stuck(self) -> bool:
        return self.turned(self.gyro) and self.other < 1e-12

    @property
    def correlation(self) -> float | None:
        both = self.turned(self.gyro) and self.turned(self.other)
        return self.product / math.sqrt(self.gyro * self.other) if both else None


class _Window:
    def __init__(self) -> None:
        self.duration_s = self.impulse_m_s = self.turn_squares = 0.0
        self.whole = True  # no gap
        self.acc = ZERO  # the integral in the phone's axes
        self.carried = ZERO  # and the same, with each part turned on by the gyroscope to the present
        self.first: tuple[Vector, Vector] | None = None  # a reading of the accelerometer and the gyroscope
        self.shaken, self.gyro_changed = False, False
        self.quat, self.gravity, self.mag = _Comparison(), _Comparison(), _Comparison()

    @property
    def rate_rad_s(self) -> float:
        return math.sqrt(self.turn_squares / self.duration_s)


class SensorChecks:
    def __init__(self) -> None:
        self.faults: frozenset[Fault] = frozenset()
        self._scores: dict[Fault, int] = {}
        self._window = _Window()
        self._segment = (0.0, *ZERO, *ZERO)  # its duration, and the integrals of acceleration and of rate
        self._before: tuple[Vector | None, Quaternion | None, Vector | None] = (None, None, None)
        self._stamp: tuple[float, float] | None = None
        self._has_quat = False

    @property
    def usable(self) -> bool:
        """Enough is sound to match the phone by."""
        faults = self.faults
        return not faults & DISABLING and (not faults & BAD_GYRO or (self._has_quat and "quat" not in faults))

    def add_stamp(self, sent_t: float, arrived_s: float) -> None:
        if self._stamp:
            advance_s, waited_s = sent_t - self._stamp[0], arrived_s - self._stamp[1]
            self._score("time_unit", advance_s > TIME_LEAP_S + OUT_OF_SCALE * waited_s)
        self._stamp = sent_t, arrived_s

    def add(
        self, dt: float, acc: Vector, gyro: Vector, mag: Vector | None, quat: Quaternion | None, gravity: Vector | None
    ) -> None:
        if dt > GAP_S:
            dt, self._window.whole = GAP_S, False
        span_s, ax, ay, az, gx, gy, gz = self._segment
        span_s += dt
        ax, ay, az = ax + acc[0] * dt, ay + acc[1] * dt, az + acc[2] * dt
        gx, gy, gz = gx + gyro[0] * dt, gy + gyro[1] * dt, gz + gyro[2] * dt
        if span_s < SEGMENT_S:
            self._segment = span_s, ax, ay, az, gx, gy, gz
            return
        self._segment = (0.0, *ZERO, *ZERO)
        window, impulse, turn = self._window, (ax, ay, az), (gx, gy, gz)
        window.duration_s += span_s
        window.impulse_m_s += math.hypot(ax, ay, az)
        window.turn_squares += _dot(turn, turn) / span_s
        window.acc, window.carried = _add(window.acc, impulse), _add(_rotate(window.carried, turn), impulse)
        first_acc, first_gyro = window.first = window.first or (acc, gyro)
        window.gyro_changed |= gyro != first_gyro
        window.shaken = window.shaken or all(abs(a - b) > SHAKING_M_S2 for a, b in zip(acc, first_acc, strict=True))
        self._compare(turn, mag if mag and any(mag) else None, quat if quat and any(quat) else None, gravity)
        if window.duration_s >= WINDOW_S:
            for fault, bad in self._judge(window):
                self._score(fault, bad)
            self._window = _Window()

    def _compare(self, turn: Vector, mag: Vector | None, quat: Quaternion | None, gravity: Vector | None) -> None:
        window, (last_mag, last_quat, last_gravity) = self._window, self._before
        self._before, self._has_quat = (mag, quat, gravity), quat is not None
        if quat and last_quat:
            w, x, y, z = quat
            up = (2 * (x * z - w * y), 2 * (y * z + w * x), w * w - x * x - y * y + z * z)
            window.quat.add(up, turn, turn_between(last_quat, quat))
            if "quat" not in self.faults:
                return  # the other two are then not used
        if gravity and last_gravity:
            window.gravity.add_direction(last_gravity, gravity, turn)
        if mag and last_mag:
            window.mag.add_direction(last_mag, mag, turn)

    def _judge(self, window: _Window) -> Verdicts:
        """The accelerometer is held to physics, the orientation to the accelerometer, and the gyroscope to all."""
        # Without gravity a jogger's acceleration is as strong, but it sums to nothing.
        steady_m_s = max(math.hypot(*window.acc), math.hypot(*window.carried)) if window.whole else window.impulse_m_s
        least_m_s, most_m_s = (limit * window.duration_s for limit in FORCE_M_S2)
        sound_acc = steady_m_s > least_m_s and window.impulse_m_s < most_m_s
        yield "acc_unit", not sound_acc
        if not (sound_acc and window.whole):
            if window.rate_rad_s > FASTEST_RAD_S:
                yield "gyro_unit", True
            return
        references = []
        ups: dict[Fault, _Comparison] = {"quat": window.quat, "gravity": window.gravity}
        believed = [name for name, up in ups.items() if up.count and name not in self.faults]
        for name, up in ups.items():
            found = dict(self._judge_up(name, up, window.acc))
            yield from found.items()
            if name in believed and not any(found.values()):
                references.append(up)
        mag = window.mag
        field_ut = math.hypot(*mag.vector) / max(mag.count, 1)
        yield "mag", mag.count > 0 and (mag.stuck or not FIELD_UT[0] < field_ut < FIELD_UT[1])
        if not believed:  # a verdict must not outlast the column that it rested on
            yield "acc_sign", False
            if not mag.count or "mag" in self.faults:
                yield "gyro_axes", False
        yield from self._judge_gyro(window, references[0] if references else None)

    def _judge_up(self, name: Fault, reference: _Comparison, acc: Vector) -> Verdicts:
        if not reference.count:
            yield name, False
            return
        length = math.hypot(*reference.vector)
        cosine = _dot(reference.vector, acc) / (length * math.hypot(*acc) + 1e-9)
        if name not in self.faults:
            # Either may have the wrong sign. Believing the wrong one would mirror every turn.
            yield "acc_sign", cosine < OPPOSITE_WAY
            if cosine < OPPOSITE_WAY:
                return
        if cosine < SAME_WAY or (name == "quat" and (reference.stuck or not 0.5 < length / reference.count < 1.2)):
            yield name, True
        elif name not in self.faults or (reference.correlation or 0) > LEAST_CORRELATION:
            yield name, False  # a wrong one is right in some poses, so it must also follow a turn to be taken back

    def _judge_gyro(self, window: _Window, reference: _Comparison | None) -> Verdicts:
        # A walker's speed hardly changes in a second, so in axes that do not turn the acceleration sums to gravity.
        too_much = math.hypot(*window.carried) < LEAST_COHERENCE * min(window.impulse_m_s, math.hypot(*window.acc))
        too_much |= window.rate_rad_s > FASTEST_RAD_S
        too_little = window.shaken and not window.gyro_changed
        if reference:
            too_much |= window.rate_rad_s > BRISK_RAD_S and reference.gyro > OUT_OF_SCALE**2 * reference.other
            too_little |= reference.turned(reference.other) and reference.other > OUT_OF_SCALE**2 * reference.gyro
        if too_much or window.shaken:
            yield "gyro_unit", too_much
        if too_little or window.shaken:
            yield "gyro_stuck", too_little
        if too_much or too_little:
            return
        if reference and (correlation := reference.correlation) is not None:
            yield "gyro_axes", correlation < LEAST_CORRELATION
        elif "mag" not in self.faults and abs(with_mag := window.mag.correlation or 0.0) > LEAST_CORRELATION:
            yield "gyro_axes", with_mag < 0  # steel bends the field, so it is believed only when it is clear

    def _score(self, fault: Fault, bad: bool) -> None:
        if bad:
            score = self._scores[fault] = min(self._scores.get(fault, 0) + 1, MOST_WINDOWS)
            if score >= WINDOWS_TO_RAISE.get(fault, USUAL_WINDOWS):
                self.faults |= {fault}
        elif fault in self._scores:
            self._scores[fault] -= 1
            if not self._scores[fault]:
                del self._scores[fault]
                self.faults -= {fault}


def turn_between(before: Quaternion, after: Quaternion) -> Vector:
    """The small rotation from one attitude to the next, in radians about the phone's axes."""
    (a, b, c, d), (w, x, y, z) = before, after
    two = math.copysign(2, a * w + b * x + c * y + d * z)  # a quaternion and its negative are one attitude
    return (
        two * (a * x - b * w - c * z + d * y),
        two * (a * y + b * z - c * w - d * x),
        two * (a * z - b * y + c * x - d * w),
    )


def _rotate(v: Vector, turn: Vector) -> Vector:
    """A direction fixed in the world, as the phone sees it after a turn of any size."""
    if (angle := math.hypot(*turn)) < 1e-9:
        return v
    cos, sin = math.cos(angle), math.sin(angle) / angle
    along, (x, y, z) = _dot(v, turn) * (1 - cos) / angle**2, _cross(v, turn)
    return (
        v[0] * cos + x * sin + turn[0] * along,
        v[1] * cos + y * sin + turn[1] * along,
        v[2] * cos + z * sin + turn[2] * along,
    )


def _add(a: Vector, b: Vector) -> Vector:
    return a[0] + b[0], a[1] + b[1], a[2] + b[2]


def _dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


def _cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]
