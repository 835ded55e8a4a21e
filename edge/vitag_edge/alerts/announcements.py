"""An operator's messages to a zone, as for an evacuation.

Here a missed phone is worse than a wrong one, so the test is reversed: every connected phone gets the message
unless it is confidently placed outside the zone.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import shapely

from vitag_edge.alerts.rules import HYSTERESIS_M, Placements, outside_by_m
from vitag_edge.limits import MAX_ANNOUNCEMENTS
from vitag_edge.phones.phone import Phone
from vitag_edge.protocol import Announcement, Receipt
from vitag_edge.site import same_name


@dataclass
class Notice:
    announcement: Announcement
    zone: shapely.Polygon
    until_s: float
    cancelled: bool = False
    told: dict[str, str] = field(default_factory=dict)  # device to alert id


class Announcements:
    def __init__(self) -> None:
        self.zones: Mapping[str, shapely.Polygon] = {}
        self.shadow = False
        self._notices: list[Notice] = []

    def take(self, announcement: Announcement, now_s: float) -> Receipt:
        def receipt(accepted: bool, detail: str) -> Receipt:
            return Receipt(announcement.id, accepted, detail)

        in_force = {n.announcement.id: n for n in self._notices if not n.cancelled and now_s < n.until_s}
        earlier = in_force.get(announcement.id)
        if announcement.cancel:
            if earlier is None:
                return receipt(False, "no announcement with this id is in force")
            earlier.cancelled = True
            return receipt(True, "cancelled")
        if earlier:
            if earlier.announcement == announcement:  # QoS 1 may deliver twice
                return receipt(True, "already in force")
            return receipt(False, "another announcement has this id; cancel it first, or use a new id")
        zone = self.zones.get(same_name(announcement.zone or ""))
        if zone is None:
            return receipt(False, f"no such zone; this pole has {list(self.zones)}")
        if len(in_force) >= MAX_ANNOUNCEMENTS:
            return receipt(False, f"{MAX_ANNOUNCEMENTS} announcements are in force already; cancel one")
        self._notices.append(Notice(announcement, zone, now_s + announcement.duration_s))
        return receipt(True, "counted, but sent to nobody: the pole is in shadow mode" if self.shadow else "in force")

    def due(self, phones: Mapping[str, Phone], placements: Placements, now_s: float) -> Iterator[tuple[Notice, str]]:
        """Who has yet to hear of a notice, or of its cancellation. The caller updates `told`."""
        self._notices = [n for n in self._notices if now_s < n.until_s and (n.told or not n.cancelled)]
        for notice in self._notices:
            # A phone that went away may have missed the alert, and is told again if it returns.
            notice.told = {device: told for device, told in notice.told.items() if device in phones}
            if notice.cancelled:
                yield from ((notice, device) for device in list(notice.told))
                continue
            out_m = dict(zip(placements, outside_by_m(notice.zone, placements), strict=True))
            for device in phones:
                if device not in notice.told and out_m.get(device, 0) < HYSTERESIS_M:
                    yield notice, device

    def forget(self, device: str) -> None:
        for notice in self._notices:
            notice.told.pop(device, None)
