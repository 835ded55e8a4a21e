"""Every phone that is connected, and which of them hold a matching slot."""

from __future__ import annotations

import math
from collections.abc import ItemsView, Iterable, Iterator, Mapping, ValuesView
from heapq import nlargest
from itertools import count

import numpy as np

from vitag_edge.limits import MAX_CONNECTED_PHONES, MAX_PHONES
from vitag_edge.phones.history import History
from vitag_edge.phones.imu_filter import run_filters
from vitag_edge.phones.phone import MATCHABLE_FOR_S, Phone
from vitag_edge.phones.priority import exchanges
from vitag_edge.phones.sensor_checks import check_sensors
from vitag_edge.protocol import ImuBatch, Range, Refused

FORGOTTEN_AFTER_S = 15.0
UNFILTERED_FOR_S = 0.25  # when no frame comes to ask for the samples
CHECKED_AT_ONCE, UNCHECKED_FOR_S = 32, 0.7  # a check of sensors waits for that many phones, or that long
POLL_EVERY_S = 0.25  # for checks that wait, unless a step of the matcher comes sooner
CHECK_ROUND_S = 0.8  # in which every phone has its turn


class Phones(Mapping[str, Phone]):
    """As a mapping, the phones that hold a matching slot, by device. `connected` owns them, and all the others."""

    def __init__(self) -> None:
        self._history = History(MAX_PHONES)
        self.connected: dict[str, Phone] = {}
        self.waiting = 0  # for a matching slot, at the last tick
        self.ranged_s = self.waited_s = self.refused_s = -math.inf  # when each last happened to any phone
        self._admitted: dict[str, Phone] = {}
        self._free_rows = list(reversed(range(MAX_PHONES)))
        self._ids = count()
        self._checked_s = self._polled_s = self._poll_due_s = -math.inf  # of the sensor checks
        self._unfiltered_s = math.inf  # when the oldest samples that wait for the filter came

    @property
    def history(self) -> History:
        """Samples are filtered only when they are asked for, since it costs little more to filter many than few."""
        self.filter()
        self._poll_due_s = -math.inf  # the matcher's next step is now furthest off, so a check will not delay it
        return self._history

    def __getitem__(self, device: str) -> Phone:
        return self._admitted[device]

    def __iter__(self) -> Iterator[str]:
        return iter(self._admitted)

    def __len__(self) -> int:
        return len(self._admitted)

    def values(self) -> ValuesView[Phone]:
        return self._admitted.values()  # several times as quick as Mapping's own

    def items(self) -> ItemsView[str, Phone]:
        return self._admitted.items()

    def hear_imu(self, device: str, payload: bytes, now_s: float) -> None:
        self._check_sensors(now_s)  # ticks alone would put two frames' checks into one
        if (phone := self.connected.get(device)) is None:
            if len(self.connected) >= MAX_CONNECTED_PHONES:
                self.refused_s = now_s
                raise Refused("too_many_phones")
            phone = self.connected[device] = Phone(self._history, now_s)
        try:
            if batch := phone.read(payload, now_s):
                self._take(device, phone, batch, now_s)
        except Refused as refusal:
            phone.refusal = Refused(refusal.reason, refusal.detail)  # without the traceback, which holds the payload
            raise
        phone.refusal = None

    def hear_range(self, device: str, ftm: Range, now_s: float) -> None:
        phone = self.connected.get(device)
        if phone is None or not math.isfinite(phone.streamed_s):
            raise Refused("unknown_phone")
        phone.take_range(ftm, now_s)
        self.ranged_s = now_s

    def filter(self) -> None:
        """Bring the history, and each phone's `walked_s`, `set_off_s` and `still_s`, up to the newest samples."""
        self._unfiltered_s = math.inf
        if not (phones := [phone for phone in self.connected.values() if phone.filter.batch_ends]):
            return
        found = run_filters([phone.filter for phone in phones])
        for index, at_s, walking in found.gaits:
            phones[index].take_gait(at_s, walking)
        rows = np.array([-1 if phone.row is None else phone.row for phone in phones])[found.filters]
        held = rows >= 0
        self._history.motion.write(rows[held], found.slots[held], np.array(found.motion).T[held])

    def notice_first_steps(self, devices: Iterable[str]) -> None:
        """Filter now, if any of these phones was still and has sent more."""
        if any((phone := self._admitted[device]).still_s > 0 and phone.filter.batch_ends for device in devices):
            self.filter()

    def tick(self, now_s: float) -> list[str]:
        """Check sensors and share out the matching slots. Forget the phones that have gone quiet, and name them."""
        self._check_sensors(now_s)
        if now_s - self._unfiltered_s > UNFILTERED_FOR_S:
            self.filter()
        silent = [device for device, phone in self.connected.items() if now_s - phone.heard_s > FORGOTTEN_AFTER_S]
        for device in silent:
            self.forget(device)
        for device in [device for device, phone in self.items() if now_s - phone.streamed_s > FORGOTTEN_AFTER_S]:
            self._release(device, now_s)
        waiting = {
            device: phone
            for device, phone in (() if self._free_rows else self.connected.items())
            if phone.row is None and phone.slot is not None and now_s - phone.sampled_s < MATCHABLE_FOR_S
        }
        self.waiting, self.waited_s = len(waiting), now_s if waiting else self.waited_s
        for giver, taker in exchanges(self._admitted, waiting, now_s) if waiting else ():
            self._release(giver, now_s)
            self._admit(taker, now_s)
        return silent

    def forget(self, device: str) -> None:
        self._release(device, 0.0)
        self.connected.pop(device, None)

    def _take(self, device: str, phone: Phone, batch: ImuBatch, now_s: float) -> None:
        if phone.row is None and self._free_rows and phone.sensors.usable:
            self._admit(device, now_s)
        self._unfiltered_s = min(self._unfiltered_s, now_s)
        try:
            phone.take_imu(batch, now_s)
        finally:
            self._heed(device, phone, now_s)

    def _check_sensors(self, now_s: float) -> None:
        """Of no more than a share of the phones, so that those which joined together do not make one frame slow."""
        if now_s < self._poll_due_s:
            return
        share = min((now_s - self._polled_s) / CHECK_ROUND_S, 1)
        self._polled_s, self._poll_due_s = now_s, now_s + POLL_EVERY_S
        due = [(device, phone) for device, phone in self.connected.items() if phone.sensors.windows]
        if len(due) >= CHECKED_AT_ONCE or now_s - self._checked_s > UNCHECKED_FOR_S:
            self._checked_s, most = now_s, max(CHECKED_AT_ONCE, round(share * len(self.connected)))
            due = nlargest(most, due, key=lambda item: len(item[1].sensors.windows))
            check_sensors(phone.sensors for _, phone in due)
            for device, phone in due:
                self._heed(device, phone, now_s)

    def _heed(self, device: str, phone: Phone, now_s: float) -> None:
        phone.heed_sensors()
        if phone.slot is None:
            self._release(device, now_s)

    def _admit(self, device: str, now_s: float) -> None:
        phone = self._admitted[device] = self.connected[device]
        phone.row, phone.id, phone.admitted_s = self._free_rows.pop(), next(self._ids), now_s

    def _release(self, device: str, now_s: float) -> None:
        if (phone := self._admitted.pop(device, None)) and phone.row is not None:
            self._history.clear(phone.row)
            self._free_rows.append(phone.row)
            phone.row, phone.released_s = None, now_s
