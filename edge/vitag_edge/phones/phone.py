"""One phone: its allowance of messages, its clock and its IMU filter."""

from __future__ import annotations

import math
from itertools import repeat
from operator import itemgetter

from vitag_edge.limits import MAX_MESSAGES_PER_S, MAX_SAMPLES_PER_S
from vitag_edge.phones.clock import SenderClock
from vitag_edge.phones.formats import ImuReader
from vitag_edge.phones.history import History
from vitag_edge.phones.imu_filter import ImuFilter
from vitag_edge.protocol import ImuBatch, Range, Refused
from vitag_engines.signature import SLOT_S

LONGEST_STEP_S = 0.25  # a longer gap between samples is an outage, not a slow sensor
OLDEST_RANGE_S = 3.0
MATCHABLE_FOR_S = 6.5  # after its last sample: a match outlasts a Wi-Fi stall of 5 s
WALKING_AT = 0.5
WAIT_S = 2.0  # with no step, after which the next one is a first step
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
    def __init__(self, phone_id: int, history: History, row: int, now_s: float) -> None:
        self.id = phone_id  # a device that leaves and returns gets a new one, and so inherits nothing
        self.row = row  # in the history
        self.reader = ImuReader()
        self.clock = SenderClock()
        self.messages = Allowance(MAX_MESSAGES_PER_S, now_s)
        self.heard_s = now_s
        self.sampled_s = self.ranged_s = self.walked_s = self.set_off_s = float("-inf")  # when each last happened
        self.slot: int | None = None  # that of the newest sample; those before it are in the history
        self._history = history
        self._samples = Allowance(MAX_SAMPLES_PER_S, now_s)
        self._filter = ImuFilter()

    @property
    def still_s(self) -> float:
        """For how long its samples have shown no step."""
        return self.sampled_s - self.walked_s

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
            if (slot := math.floor(at_s / SLOT_S)) != self.slot:
                if self.slot is not None:
                    self._history.motion.write(self.row, self.slot, self._filter.read())
                self.slot = slot
            self._filter.step(at_s, dt if dt < LONGEST_STEP_S else 0.02, acc, gyro, mag, quat, gravity)
            self.sampled_s = at_s
        if self.sampled_s == before_s:
            raise Refused("stale")
        if self._filter.walking > WALKING_AT:
            if self.still_s > WAIT_S:
                self.set_off_s = self.sampled_s
            self.walked_s = self.sampled_s

    def take_range(self, ftm: Range, now_s: float) -> None:
        at_s = now_s if ftm.t is None else ftm.t + self.clock.offset_s
        if abs(now_s - at_s) > OLDEST_RANGE_S:
            raise Refused("stale")
        self._history.ranges.write(self.row, math.floor(min(at_s, now_s) / SLOT_S), (ftm.range_m,))
        self.ranged_s = now_s
