"""Every phone in earshot."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import count

from vitag_edge.limits import MAX_PHONES
from vitag_edge.phones.history import History
from vitag_edge.phones.phone import Phone
from vitag_edge.protocol import Range, Refused

FORGOTTEN_AFTER_S = 15.0


class Phones(Mapping[str, Phone]):
    """By device. Only a valid IMU batch makes a phone known."""

    def __init__(self) -> None:
        self.history = History(MAX_PHONES)
        self._known: dict[str, Phone] = {}
        self._joining: dict[str, Phone] = {}  # an app's first messages may not make a whole sample
        self._free_rows = list(reversed(range(MAX_PHONES)))
        self._ids = count()

    def __getitem__(self, device: str) -> Phone:
        return self._known[device]

    def __iter__(self) -> Iterator[str]:
        return iter(self._known)

    def __len__(self) -> int:
        return len(self._known)

    def hear_imu(self, device: str, payload: bytes, now_s: float) -> None:
        """The payload is decoded last, so that a flood costs little."""
        phone = self._known.get(device) or self._joining.get(device)
        if new := phone is None:
            if not self._free_rows:
                raise Refused("too_many_phones")
            phone = Phone(next(self._ids), self.history, self._free_rows[-1], now_s)
        assert phone
        phone.messages.spend(1, now_s)
        if batch := phone.reader.read(payload):
            phone.take_imu(batch, now_s)
            self._known[device] = self._joining.pop(device, phone)
        elif new:
            self._joining[device] = phone
        if new:
            self._free_rows.pop()

    def hear_range(self, device: str, ftm: Range, now_s: float) -> None:
        if device not in self._known:
            raise Refused("unknown_phone")
        self._known[device].take_range(ftm, now_s)

    def expire(self, now_s: float) -> list[str]:
        """Forget the phones that have gone quiet, and name them."""
        everyone = self._known | self._joining
        silent = [device for device, phone in everyone.items() if now_s - phone.heard_s > FORGOTTEN_AFTER_S]
        for device in silent:
            self.forget(device)
        return silent

    def forget(self, device: str) -> None:
        if phone := self._known.pop(device, None) or self._joining.pop(device, None):
            self.history.clear(phone.row)
            self._free_rows.append(phone.row)
