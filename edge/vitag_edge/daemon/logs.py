"""The daemon's log: the journal under systemd, stderr elsewhere. It is rate-limited, and names no phone."""

from __future__ import annotations

import logging
import os
import time
import traceback
from collections import Counter
from pathlib import Path

LINES_PER_MINUTE = 20  # from each place in the code
AUDIT = "vitag.audit"  # the logger for what operators did, of which no line is left out


class RateLimit(logging.Filter):
    def __init__(self) -> None:
        super().__init__()
        self._minute = 0.0
        self._lines: Counter[tuple[str, int]] = Counter()

    def filter(self, record: logging.LogRecord) -> bool:
        if record.name == AUDIT:
            return True
        if time.monotonic() - self._minute > 60:
            self._minute, self._lines = time.monotonic(), Counter()
        place = record.pathname, record.lineno
        self._lines[place] += 1
        if self._lines[place] == LINES_PER_MINUTE:
            record.msg = f"{record.msg} (more such lines are left out for a minute)"
        return self._lines[place] <= LINES_PER_MINUTE


def start_logging() -> None:
    handler: logging.Handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%H:%M:%S"))
    if _stderr_is_the_journal():
        try:
            from systemd.journal import JournalHandler
        except ImportError:
            handler.setFormatter(logging.Formatter("%(levelname)s %(message)s"))
        else:
            handler = JournalHandler(SYSLOG_IDENTIFIER="vitag")
    handler.addFilter(RateLimit())
    logging.raiseExceptions = False  # a full disk must not turn each line into a traceback
    logging.basicConfig(level=logging.INFO, handlers=[handler], force=True)


def _stderr_is_the_journal() -> bool:
    stat = os.fstat(2)
    return os.environ.get("JOURNAL_STREAM") == f"{stat.st_dev}:{stat.st_ino}"


def describe(error: BaseException) -> str:
    """An unexpected error's type and place. Its text is left out, because that may hold a phone's id."""
    frames = traceback.extract_tb(error.__traceback__)[:-4:-1]
    return f"{type(error).__name__} at " + " < ".join(f"{Path(frame.filename).name}:{frame.lineno}" for frame in frames)
