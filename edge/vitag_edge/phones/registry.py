"""Every phone in earshot, and which of them hold a matching slot."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from itertools import count

from vitag_edge.limits import MAX_CONNECTED_PHONES, MAX_PHONES
from vitag_edge.phones.history import History
from vitag_edge.phones.phone import MATCHABLE_FOR_S, Phone
from vitag_edge.phones.priority import exchanges
from vitag_edge.protocol import ImuBatch, Range, Refused

FORGOTTEN_AFTER_S = 15.0


class Phones(Mapping[str, Phone]):
    """As a mapping, the phones that hold a matching slot, by device. `connected` owns them, and all the others."""

    def __init__(self) -> None:
        self.history = History(MAX_PHONES)
        self.connected: dict[str, Phone] = {}
        self.waiting = 0  # for a matching slot, at the last tick
        self.ranged_s = self.waited_s = self.refused_s = -math.inf  # when each last happened to any phone
        self._holders: dict[str, Phone] = {}
        self._free_rows = list(reversed(range(MAX_PHONES)))
        self._ids = count()

    def __getitem__(self, device: str) -> Phone:
        return self._holders[device]

    def __iter__(self) -> Iterator[str]:
        return iter(self._holders)

    def __len__(self) -> int:
        return len(self._holders)

    def hear_imu(self, device: str, payload: bytes, now_s: float) -> None:
        if (phone := self.connected.get(device)) is None:
            if len(self.connected) >= MAX_CONNECTED_PHONES:
                self.refused_s = now_s
                raise Refused("too_many_phones")
            phone = self.connected[device] = Phone(self.history, now_s)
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

    def tick(self, now_s: float) -> list[str]:
        """Share out the matching slots. Forget the phones that have gone quiet, and name them."""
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
        for giver, taker in exchanges(self._holders, waiting, now_s) if waiting else ():
            self._release(giver, now_s)
            self._admit(taker, now_s)
        return silent

    def forget(self, device: str) -> None:
        self._release(device, 0.0)
        self.connected.pop(device, None)

    def _take(self, device: str, phone: Phone, batch: ImuBatch, now_s: float) -> None:
        sensors = phone.sensors
        verdict = sensors.faults, sensors.usable
        if phone.row is None and self._free_rows and sensors.usable:
            self._admit(device, now_s)
        try:
            phone.take_imu(batch, now_s)
        finally:
            if verdict != (sensors.faults, sensors.usable):  # what was made of its sensors so far is not to be trusted
                phone.forget_motion()
            if phone.slot is None:
                self._release(device, now_s)

    def _admit(self, device: str, now_s: float) -> None:
        phone = self._holders[device] = self.connected[device]
        phone.row, phone.id, phone.admitted_s = self._free_rows.pop(), next(self._ids), now_s

    def _release(self, device: str, now_s: float) -> None:
        if (phone := self._holders.pop(device, None)) and phone.row is not None:
            self.history.clear(phone.row)
            self._free_rows.append(phone.row)
            phone.row, phone.released_s = None, now_s
