"""Relates a sender's clock to the pole's, from arrival times alone."""

from __future__ import annotations

from collections import deque

MEMORY_S = 2.0  # of traffic: this is how long a backward step of the sender's clock takes to be believed
LONGEST_GAP_S = 0.4


class SenderClock:
    """The offset is the least (arrival - sent) of late, since the network only ever adds delay.

    Memory ages with traffic and not through silence. The burst that follows a stall is therefore
    still judged by the offset from before it, and is seen to be stale.
    """

    def __init__(self) -> None:
        self._candidates: deque[tuple[float, float]] = deque()  # (traffic time, offset), offsets rising
        self._traffic_s = 0.0
        self._arrived_s = float("-inf")

    def observe(self, sent_t: float, arrived_s: float) -> None:
        self._traffic_s += min(arrived_s - self._arrived_s, LONGEST_GAP_S)
        self._arrived_s = arrived_s
        offset_s = arrived_s - sent_t
        while self._candidates and self._candidates[-1][1] >= offset_s:
            self._candidates.pop()
        self._candidates.append((self._traffic_s, offset_s))
        while self._candidates[0][0] < self._traffic_s - MEMORY_S:
            self._candidates.popleft()

    @property
    def offset_s(self) -> float:
        """Pole time minus sender time. Only defined once a message has been observed."""
        return self._candidates[0][1]
