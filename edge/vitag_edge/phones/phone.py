"""One phone's recent past, on the pole's clock. Nothing here is shared between phones."""

from __future__ import annotations

import cmath
import math
from itertools import repeat
from operator import itemgetter

import numpy as np

from vitag_edge.limits import MAX_MESSAGES_PER_S, MAX_SAMPLES_PER_S
from vitag_edge.phones.clock import SenderClock
from vitag_edge.phones.formats import ImuReader
from vitag_edge.phones.imu_filter import Motion, MotionFilter
from vitag_edge.protocol import ImuBatch, Range, Refused

TICK_S = 0.1  # the past is kept on this grid
HISTORY_TICKS = 200
LONGEST_STEP_S = 0.25  # a longer gap between samples is an outage, not a slow sensor
OLDEST_RANGE_S = 3.0
USUAL_RANGE_STD_M = 0.4
BURST_S = 5.0  # of allowance that a phone may save up, for the backlog after a Wi-Fi stall


class Allowance:
    """A token bucket."""

    def __init__(self, per_s: float, now_s: float) -> None:
        self._per_s, self._left, self._at_s = per_s, per_s * BURST_S, now_s

    def spend(self, amount: float, now_s: float) -> None:
        self._left = min(self._left + (now_s - self._at_s) * self._per_s, self._per_s * BURST_S)
        self._at_s = now_s
        if amount > self._left:
            raise Refused("too_fast")
        self._left -= amount


class Phone:
    """`motions` and `ranges` are rings indexed by tick. A row's first column is the tick that it holds."""

    def __init__(self, serial: int, now_s: float) -> None:
        self.serial = serial  # a device that leaves and returns gets a new one, and so inherits nothing
        self.reader = ImuReader()
        self.clock = SenderClock()
        self.heard_s = now_s
        self.sampled_s = self.ranged_s = float("-inf")
        self.messages = Allowance(MAX_MESSAGES_PER_S, now_s)
        self.motions = np.full((HISTORY_TICKS, 1 + len(Motion._fields)), np.nan)
        self.ranges = np.full((HISTORY_TICKS, 3), np.nan)  # tick, range, reported spread
        self._samples = Allowance(MAX_SAMPLES_PER_S, now_s)
        self._filter = MotionFilter()
        self._motion = self._filter.read(0.0)
        self._read_s = float("-inf")

    def take_imu(self, batch: ImuBatch, now_s: float) -> None:
        self._samples.spend(len(batch.t), now_s)
        self.clock.observe(max(batch.t), now_s)
        self.heard_s = now_s
        offset_s, before_s, absent = self.clock.offset_s, self.sampled_s, repeat(None)
        columns = batch.t, batch.acc, batch.gyro, batch.mag or absent, batch.quat or absent, batch.gravity or absent
        for t, acc, gyro, mag, quat, gravity in sorted(zip(*columns, strict=False), key=itemgetter(0)):
            at_s = t + offset_s
            dt = at_s - self.sampled_s
            if dt <= 0:
                continue  # repeated, or overtaken on the way
            if math.ceil(at_s / TICK_S) * TICK_S - TICK_S >= self.sampled_s > self._read_s:
                self._store()
            self._filter.step(dt if dt < LONGEST_STEP_S else 0.02, acc, gyro, mag, quat, gravity)
            self.sampled_s = at_s
        if self.sampled_s == before_s:
            raise Refused("stale")
        self._store()

    def take_range(self, ftm: Range, now_s: float) -> None:
        at_s = now_s if ftm.t is None else ftm.t + self.clock.offset_s
        if abs(now_s - at_s) > OLDEST_RANGE_S:
            raise Refused("stale")
        tick = round(min(at_s, now_s) / TICK_S)
        self.ranges[tick % HISTORY_TICKS] = tick, ftm.range_m, ftm.std_m or USUAL_RANGE_STD_M
        self.ranged_s = now_s

    def walked_s(self, at_s: float) -> complex:
        """Dead reckoning up to `at_s`, which the newest sample usually lags by a batch."""
        motion = self._motion
        lag_s = min(max(at_s - self.sampled_s, -1.0), 1.0)
        return complex(motion.walked_x_s, motion.walked_y_s) + cmath.rect(motion.walking * lag_s, motion.yaw_rad)

    def _store(self) -> None:
        self._motion = self._filter.read(min(self.sampled_s - self._read_s, 1.0))
        self._read_s = self.sampled_s
        tick = math.ceil(self.sampled_s / TICK_S)
        self.motions[tick % HISTORY_TICKS] = tick, *self._motion
