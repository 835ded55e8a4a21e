"""Says in words where each phone stands, so that the log can explain an alert that was never sent."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from vitag_edge.association.matcher import Matching
from vitag_edge.phones.phone import MATCHABLE_FOR_S, OLDEST_RANGE_S, Phone


def standings(matching: Matching | None, phones: Mapping[str, Phone], now_s: float) -> Iterator[tuple[str, str, str]]:
    """Device, reason and detail. `matching` is None when no frame is fresh."""
    chances: dict[str, tuple[float, float]] = {}  # of the person, and of the place
    if matching:
        for pair, p_place in zip(matching.pairs, matching.p_place(), strict=True):
            chances[matching.devices[pair.phone]] = pair.p, p_place
    for device, phone in phones.items():
        p, p_place = chances.get(device, (0.0, 0.0))
        if now_s - phone.sampled_s > MATCHABLE_FOR_S:
            yield device, "stale", "its IMU samples are late or out of order, or its clock has stepped back"
        elif matching is None:
            yield device, "no_frames", "the camera is sending no fresh frames"
        elif p >= matching.min_p:
            yield device, "matched", f"matched to a person in view, p = {p:.2f}; any rule that applies follows"
        elif p_place >= matching.min_p:
            yield device, "matched", f"matched to one of a few people side by side, p = {p_place:.2f}"
        elif device in chances:
            yield device, "ambiguous", f"one person fits best, but only with p = {p:.2f}"
        elif now_s - phone.ranged_s > OLDEST_RANGE_S:
            yield device, "no_ranges", "no FTM ranges arrive, and its motion alone fits nobody in view"
        elif matching.offset_suspect:
            yield (
                device,
                "unmatched",
                "it fits nobody in view, nor have other ranging phones: the FTM offset may be off",
            )
        else:
            yield device, "unmatched", "its ranges and motion fit nobody in view"
