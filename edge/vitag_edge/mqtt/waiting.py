"""Waits that survive a step of the wall clock.

Python 3.10, which JetPack 6 has, times locks, events, queues and joins on the wall clock. A Jetson with no clock
battery jumps back to 1970, which would stretch such a wait to decades. `select` and `sleep` are monotonic.
"""

from __future__ import annotations

import select
import socket
import time
from collections.abc import Callable
from contextlib import suppress


class Bell:
    """Wakes one thread from another."""

    def __init__(self) -> None:
        self._ear, self._clapper = socket.socketpair()
        self._ear.setblocking(False)
        self._clapper.setblocking(False)

    def fileno(self) -> int:
        return self._ear.fileno()

    def ring(self) -> None:
        with suppress(BlockingIOError):  # full of earlier rings
            self._clapper.send(b"!")

    def wait(self, timeout_s: float) -> None:
        if select.select([self], [], [], timeout_s)[0]:
            self._ear.recv(4096)


def wait_until(condition: Callable[[], object], timeout_s: float) -> bool:
    deadline_s = time.monotonic() + timeout_s
    while not condition():
        if time.monotonic() > deadline_s:
            return False
        time.sleep(0.01)
    return True
