"""Memory for the frame path, allocated once at its largest size."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray


class Buffer:
    """Pinned host memory and its twin on the device. Copies are queued on the stream, and never waited for."""

    def __init__(self, cuda: Any, stream: Any, size_bytes: int) -> None:
        self._cuda, self._stream = cuda, stream
        self._host = cuda.pagelocked_empty(size_bytes, np.uint8)
        self._device = cuda.mem_alloc(size_bytes)
        self.address = int(self._device)

    def upload(self, *arrays: NDArray[Any]) -> list[int]:
        """Send the arrays in one copy, and give their addresses. Put the widest type first, to keep all aligned."""
        addresses, end = [], 0
        for array in arrays:
            start, end = end, end + array.nbytes
            self._host[start:end].view(array.dtype).reshape(array.shape)[...] = array
            addresses.append(self.address + start)
        self._cuda.memcpy_htod_async(self.address, self._host[:end], self._stream)
        return addresses

    def download(self, *shape: int) -> NDArray[np.float32]:
        """The result is good from the stream's next synchronisation until this buffer's next use."""
        host = self._host[: 4 * math.prod(shape)]
        if host.size:
            self._cuda.memcpy_dtoh_async(host, self.address, self._stream)
        return host.view(np.float32).reshape(shape)
