"""Where each phone stands: in full for the operator's `why`, and for the phone itself with nothing of anyone else."""

from __future__ import annotations

from collections.abc import Iterator

from vitag_edge.alerts.log import DecisionLog
from vitag_edge.association.matcher import Matching
from vitag_edge.phones.phone import MATCHABLE_FOR_S, OLDEST_RANGE_S, Phone, describe_faults
from vitag_edge.phones.registry import Phones
from vitag_edge.protocol import PhoneState, PhoneStatus

REPEAT_S, REPEATS_PER_S = 5.0, 100.0  # the second stretches the first in a crowd
REFUSED_AFTER_S = 1.5  # with no usable sample; one bad message among good ones is no state

# Why a phone is not placed may depend on who else is about, so it is told only that it is not.
STATE_BY_REASON: dict[str, tuple[PhoneStatus, str]] = {
    "matched": ("placed", "the pole has found this phone on camera"),
    "ambiguous": ("searching", "the pole has not found this phone on camera"),
    "unmatched": ("searching", "the pole has not found this phone on camera"),
    "no_ranges": ("searching", "the pole has not found this phone on camera"),
    "waiting": ("full", "the pole is full, and gives way to phones that walk. Announcements still arrive"),
    "stale": ("no_samples", "no fresh motion samples arrive from this phone"),
    "no_frames": ("not_watching", "the pole's camera is down"),
}
IN_SHADOW: tuple[PhoneStatus, str] = ("not_watching", "the pole is being commissioned, and sends no alerts")


def review(
    matching: Matching | None, phones: Phones, log: DecisionLog, shadow: bool, now_s: float
) -> Iterator[tuple[str, PhoneState]]:
    """Log each change, and yield the states that are due. `matching` is None when no frame is fresh."""
    chances: dict[str, tuple[float, float]] = {}  # of the person, and of the place
    if matching:
        for pair, p_place in matching.placed():
            chances[matching.devices[pair.phone]] = pair.p, p_place
    period_s = max(REPEAT_S, len(phones.connected) / REPEATS_PER_S)
    for device, phone in phones.connected.items():
        faults = phone.faults
        if faults and faults != (phone.state.faults if phone.state else []):
            log.note(device, now_s, "sensor", describe_faults(faults))
        if not phone.sensors.usable:
            reason, state = "sensor", PhoneState("bad_sensor", describe_faults(faults), faults)
        elif phone.refusal and phone.refusal.reason != "stale" and now_s - phone.sampled_s > REFUSED_AFTER_S:
            reason, state = "refused", PhoneState("refused", f"its data is dropped as {phone.refusal}", faults)
        else:
            reason, detail = _reason_of(phone, matching, chances.get(device), now_s)
            if reason != phone.reason:
                log.note(device, now_s, reason, detail)
            state = PhoneState(*(IN_SHADOW if shadow else STATE_BY_REASON[reason]), faults)
        phone.reason = reason
        if reason == "matched":
            phone.placed_s = now_s
        if state != phone.state or phone.is_due(phone.state_s, period_s, now_s):
            phone.state, phone.state_s = state, now_s
            yield device, state


def _reason_of(
    phone: Phone, matching: Matching | None, chances: tuple[float, float] | None, now_s: float
) -> tuple[str, str]:
    p, p_place = chances or (0.0, 0.0)
    if now_s - phone.sampled_s > MATCHABLE_FOR_S:
        return "stale", "its IMU samples are missing, late or out of order, or its clock has stepped back"
    if phone.row is None and phone.slot is not None:
        return "waiting", "every matching slot is held by a phone that is as likely to be in view"
    if matching is None:
        return "no_frames", "the camera is sending no fresh frames"
    if p >= matching.min_p:
        return "matched", f"matched to a person in view, p = {p:.2f}; any rule that applies follows"
    if p_place >= matching.min_p:
        return "matched", f"matched to one of a few people side by side, p = {p_place:.2f}"
    if chances:
        return "ambiguous", f"one person fits best, but only with p = {p:.2f}"
    if now_s - phone.ranged_s > OLDEST_RANGE_S:
        return "no_ranges", "no FTM ranges arrive, and its motion alone fits nobody in view"
    if matching.offset_suspect:
        return "unmatched", "it fits nobody in view, nor have other ranging phones: the FTM offset may be off"
    return "unmatched", "its ranges and motion fit nobody in view"
