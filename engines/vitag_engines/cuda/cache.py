"""What was compiled on this device, kept between starts."""

from __future__ import annotations

import hashlib
import logging
import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from vitag_engines.cuda.errors import GpuError

log = logging.getLogger(__name__)

HEADER = b"vitag compiled 1\n"  # the format's version. The content's SHA-256 follows, then the content.
KEPT = 12  # of each kind, and a model has three engines, so that going back a release or a model costs no rebuild

Loaded = TypeVar("Loaded")


class Cache:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.problem: str | None = None
        self.built = False  # whether anything had to be compiled

    def fetch(self, kind: str, key: object, build: Callable[[], bytes], load: Callable[[bytes], Loaded]) -> Loaded:
        """Load what was built for `key`. If that is absent, damaged or refused by `load`, build it again."""
        path = self.folder / f"{kind}-{hashlib.sha256(repr(key).encode()).hexdigest()[:16]}.bin"
        try:
            return load(_read(path))
        except FileNotFoundError:
            log.info("compiling the %s for this GPU", kind)
        except (OSError, GpuError) as error:
            log.warning("compiling the %s again, as %s is unusable: %s", kind, path, str(error))
        content = build()
        loaded = load(content)
        self.built = True
        try:
            _write(path, content)
            self._prune(kind, keep=path)
        except OSError as error:
            self.problem = (
                f"{self.folder}: {error.strerror}, so every start compiles the engine again. "
                "Make the folder writable, or set engine.cache_dir."
            )
        return loaded

    def _prune(self, kind: str, keep: Path) -> None:
        others = sorted(set(self.folder.glob(f"{kind}-*")) - {keep}, key=os.path.getmtime, reverse=True)
        for path in others[KEPT - 1 :]:
            path.unlink(missing_ok=True)


def _seal(content: bytes) -> bytes:
    return HEADER + hashlib.sha256(content).digest()


def _read(path: Path) -> bytes:
    # TensorRT trusts what it is given, and can crash on a damaged engine.
    stored = path.read_bytes()
    content = stored[len(_seal(b"")) :]
    if not stored.startswith(_seal(content)):
        raise GpuError("its checksum is wrong")
    return content


def _write(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    handle, draft = tempfile.mkstemp(dir=path.parent, prefix=path.name)
    try:
        with os.fdopen(handle, "wb") as file:
            file.write(_seal(content) + content)
            file.flush()
            os.fchmod(handle, 0o644)  # the service must be able to read what root built
            os.fsync(handle)
        Path(draft).replace(path)
    finally:
        with suppress(FileNotFoundError):
            Path(draft).unlink()
