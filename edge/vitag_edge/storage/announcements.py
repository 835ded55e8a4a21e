"""The announcements in force, kept on disk so that a restart neither ends them nor puts them past cancelling."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from vitag_edge.alerts.announcements import Saved
from vitag_edge.config import Config
from vitag_edge.mqtt.waiting import Bell
from vitag_edge.storage.files import replacing

BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
RETRY_EVERY_S = 2.0


class _File(Struct):
    version: Literal[1]
    boot_id: str
    monotonic_s: float
    wall_s: float
    announcements: list[Saved]

    @property
    def age_s(self) -> float:
        """A pole with no clock battery boots into 1970. It then errs towards keeping an announcement."""
        if self.boot_id == _boot_id():
            return max(time.monotonic() - self.monotonic_s, 0.0)
        return max(time.time() - self.wall_s, time.monotonic())


class AnnouncementStore(threading.Thread):
    """Saves on a thread of its own, since an SD card can take seconds over one `fsync`."""

    def __init__(self, config: Config) -> None:
        super().__init__(name="announcements", daemon=True)
        self.path = config.state_path / f"announcements-{config.pole}.json"
        self.problem: str | None = None
        self._newest: _File | None = None
        self._waiting: deque[Callable[[], None]] = deque(maxlen=1024)
        self._stopping, self._bell = False, Bell()

    def load(self) -> list[Saved]:
        try:
            file = msgspec.json.decode(self.path.read_bytes(), type=_File)
        except (FileNotFoundError, NotADirectoryError):
            return []
        except (OSError, ValueError, RecursionError) as error:
            self.problem = f"cannot read {self.path}: {error}. Make again any announcement that was in force"
            return []
        for each in file.announcements:
            each.remaining_s -= file.age_s
        return file.announcements

    def save(self, announcements: list[Saved]) -> None:
        self._newest = _File(1, _boot_id(), time.monotonic(), time.time(), announcements)
        self._bell.ring()

    def when_saved(self, function: Callable[[], None]) -> None:
        """Call it once all that `save` was given so far is on the disk, or has failed to get there."""
        self._waiting.append(function)
        self._bell.ring()

    def stop(self) -> None:
        self._stopping = True
        self._bell.ring()

    def run(self) -> None:
        last_round, written = False, None
        while not last_round:
            self._bell.wait(RETRY_EVERY_S)
            last_round = self._stopping
            ready = [self._waiting.popleft() for _ in range(len(self._waiting))]
            if (newest := self._newest) and newest is not written and self._write(newest):
                written = newest
            for function in ready:
                function()

    def _write(self, content: _File) -> bool:
        try:
            if content.announcements:
                self.path.parent.mkdir(mode=0o750, parents=True, exist_ok=True)
                with replacing(self.path) as file:
                    file.write(msgspec.json.encode(content))
            elif self.path.exists():
                self.path.unlink()
        except OSError as error:
            self.problem = f"cannot save {self.path}: {error.strerror}. Free some space, or check the disk"
            return False
        self.problem = None
        return True


def _boot_id() -> str:
    return BOOT_ID.read_text().strip() if BOOT_ID.exists() else ""
