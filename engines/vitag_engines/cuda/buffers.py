"""Memory for the frame path, allocated once and used again."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from vitag_engines.signature import MAX_BATCH, Floats, shape_of

ALIGNMENT = 64  # floats: TensorRT wants its tensors on multiples of 256 bytes


class Buffer:
    """Several tensors side by side, in pinned host memory and in its twin on the device.

    Copies are queued on the stream, and never waited for.
    """

    def __init__(self, cuda: Any, stream: Any, names: Iterable[str], phones: int = MAX_BATCH) -> None:
        self._cuda, self._stream, self._names = cuda, stream, list(names)
        self.phones = phones
        self.addresses: dict[str, int] = {}
        self.host: dict[str, Floats] = {}
        size = sum(_padded(shape_of(name, MAX_BATCH, phones)) for name in self._names)
        self._used = self._pinned = cuda.pagelocked_empty(size, np.float32)
        self._device = cuda.mem_alloc(self._pinned.nbytes)
        # The padding is copied too, so it must be defined. As NaN, it spoils any answer that reads it by mistake.
        self._pinned.fill(np.nan)
        self.upload()

    def lay_out(self, tracks: int, phones: int, state_sizes: tuple[int, ...] = ()) -> None:
        """Set `addresses` and `host` for these sizes. The tensors lie close, so that one short copy moves all."""
        start = 0
        for name in self._names:
            shape = shape_of(name, tracks, phones, state_sizes)
            self.addresses[name] = int(self._device) + start * self._pinned.itemsize
            self.host[name] = self._pinned[start : start + math.prod(shape)].reshape(shape)
            start += _padded(shape)
        self._used = self._pinned[:start]

    def upload(self) -> None:
        if self._used.size:
            self._cuda.memcpy_htod_async(int(self._device), self._used, self._stream)

    def download(self, up_to: str | None = None) -> None:
        """All, or what lies before one tensor. `host` is good from the stream's next synchronisation."""
        used = self._used[: (self.addresses[up_to] - int(self._device)) // self._used.itemsize] if up_to else self._used
        if used.size:
            self._cuda.memcpy_dtoh_async(used, int(self._device), self._stream)


def _padded(shape: tuple[int, ...]) -> int:
    return -(-math.prod(shape) // ALIGNMENT) * ALIGNMENT
