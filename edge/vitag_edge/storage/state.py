"""What the pole has learned about its own site, kept across restarts. It holds nothing about any phone."""

from __future__ import annotations

import logging
import threading

import msgspec

from vitag_edge.association.calibration import Learned
from vitag_edge.config import Config
from vitag_edge.mqtt.waiting import Bell
from vitag_edge.storage.files import replacing

log = logging.getLogger(__name__)

SAVE_EVERY_S, RETRY_EVERY_S = 60.0, 2.0


class LearnedState(threading.Thread):
    """Saves on a thread of its own, since an SD card can take seconds over one `fsync`."""

    def __init__(self, config: Config) -> None:
        super().__init__(name="state", daemon=True)
        self.path = config.state_path / f"learned-{config.pole}.json"
        self.problem: str | None = None
        self.newest: bytes | None = None  # set by the core's thread
        self._saved: bytes | None = None
        self._stopping, self._bell = False, Bell()

    def load(self) -> Learned | None:
        try:
            self._saved = self.path.read_bytes()
            return msgspec.json.decode(self._saved, type=Learned)
        except FileNotFoundError:
            return None
        except (OSError, ValueError, RecursionError) as error:
            log.warning("%s: %s. The calibration will be learned again.", self.path, error)
            return None

    def stop(self) -> None:
        self._stopping = True
        self._bell.ring()

    def run(self) -> None:
        last_round = False
        while not last_round:
            # The first save is not put off, so that a disk that cannot be written is reported at once.
            self._bell.wait(SAVE_EVERY_S if self._saved and not self.problem else RETRY_EVERY_S)
            last_round = self._stopping
            if (content := self.newest) is not None and content != self._saved:
                self._save(content)

    def _save(self, content: bytes) -> None:
        try:
            self.path.parent.mkdir(mode=0o750, parents=True, exist_ok=True)
            with replacing(self.path) as file:
                file.write(content)
        except OSError as error:
            self.problem = f"cannot save {self.path}: {error.strerror}. Free some space, or check the disk"
        else:
            self._saved, self.problem = content, None
