"""The CUDA kernel beside the same sum in torch or CuPy, with all arrays already on the GPU."""

from __future__ import annotations

import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from vitag_engines.agreement import fixed_inputs
from vitag_engines.bundle import load_model
from vitag_engines.cuda.backend import GpuBackend
from vitag_engines.cuda.cache import Cache
from vitag_engines.cuda.device import Device, gpu_expected, kernel_expected
from vitag_engines.cuda.kernel import CostKernel
from vitag_engines.onnx_runner import CpuBackend
from vitag_engines.signature import QUANTITIES, STD_FLOOR, Floats, shape_of
from vitag_tools.lab.bench.table import Row

SIZE = 256
TARGET_RATIO = 5
NAME, TARGET = f"CUDA kernel, {SIZE} by {SIZE}", f"{TARGET_RATIO} times torch or CuPy"
WHOLE_STEP = "… with the networks and copies"


class Rival(NamedTuple):
    library: Any
    upload: Callable[[Any], Any]
    synchronize: Callable[[], None]


class ResidentCost:
    """The kernel alone. Each tensor is an allocation of its exact size, so compute-sanitizer sees any overrun."""

    def __init__(self, device: Device, cache: Cache, track_code: Floats, phone_code: Floats) -> None:
        self._cuda, self._stream = device.cuda, device.cuda.Stream()
        self._sizes = track_code.shape[1], phone_code.shape[1]
        self._kernel = CostKernel(device, self._stream, cache)
        unwritten = np.full(shape_of("comparison", *self._sizes), np.nan)
        self._pinned, self._memory = {}, {}
        for name, tensor in {"track_code": track_code, "phone_code": phone_code, "comparison": unwritten}.items():
            self._pinned[name] = pinned = self._cuda.pagelocked_empty(tensor.shape, np.float32)
            pinned[...] = tensor
            self._memory[name] = self._cuda.mem_alloc(pinned.nbytes)
            self._cuda.memcpy_htod_async(int(self._memory[name]), pinned, self._stream)
        self._addresses = {name: int(memory) for name, memory in self._memory.items()}

    def launch(self) -> None:
        self._kernel.launch(self._addresses, *self._sizes)

    def synchronize(self) -> None:
        self._stream.synchronize()

    def download(self) -> Floats:
        self._cuda.memcpy_dtoh_async(self._pinned["comparison"], self._addresses["comparison"], self._stream)
        self.synchronize()
        return self._pinned["comparison"].copy()


@contextmanager
def resident_cost(device: Device, track_code: Floats, phone_code: Floats) -> Iterator[ResidentCost]:
    with tempfile.TemporaryDirectory() as cache, device.current():
        kernel = ResidentCost(device, Cache(Path(cache)), track_code, phone_code)
        try:
            yield kernel
        finally:
            vars(kernel).clear()  # frees its memory while the context is current


def find_rivals() -> Iterator[Rival]:
    if find_spec("torch") and (torch := import_module("torch")).cuda.is_available():
        yield Rival(torch, lambda array: torch.from_numpy(array).cuda(), torch.cuda.synchronize)
    if find_spec("cupy"):
        cupy = import_module("cupy")
        yield Rival(cupy, cupy.asarray, cupy.cuda.runtime.deviceSynchronize)


def broadcast_sum(library: Any, track_code: Any, phone_code: Any) -> Any:
    size = QUANTITIES.size
    track_mean, track_std = track_code[:size, :, None], track_code[size : 2 * size, :, None].clip(STD_FLOOR, None)
    phone_mean, phone_std = phone_code[:size, None], phone_code[size : 2 * size, None].clip(STD_FLOOR, None)
    variance = track_std**2 + phone_std**2
    residual = (phone_mean - track_mean) / library.sqrt(variance)
    return library.concatenate([(residual**2 + library.log(variance / (2 * track_std * phone_std))) / 2, residual])


def _each_us(launch: Callable[[], object], synchronize: Callable[[], None], count: int) -> float:
    for _ in range(2):  # the first round warms up
        began_s = time.perf_counter()
        for _ in range(count):
            launch()
        synchronize()
    return 1e6 * (time.perf_counter() - began_s) / count


def race(rivals: list[Rival], count: int) -> Iterator[Row]:
    outputs, device = CpuBackend(load_model()).step(fixed_inputs(SIZE, SIZE)), Device()
    with resident_cost(device, outputs.track_code, outputs.phone_code) as kernel:
        ours_us = _each_us(kernel.launch, kernel.synchronize, count)
        cost = kernel.download()
    yield Row(f"{NAME}, on {device.name}", f"{ours_us:.1f} µs")

    if not rivals:
        yield Row("… against torch or CuPy", "not measured: neither is installed with CUDA", TARGET)
    for library, upload, synchronize in rivals:
        rival = partial(broadcast_sum, library, upload(outputs.track_code), upload(outputs.phone_code))
        np.testing.assert_allclose(rival().tolist(), cost, rtol=1e-3, atol=1e-3)
        rival_us = _each_us(rival, synchronize, count)
        result = f"{rival_us / ours_us:.1f} times as fast: it takes {rival_us:.0f} µs"
        yield Row(
            f"… against {library.__name__} {library.__version__}", result, TARGET, rival_us >= TARGET_RATIO * ours_us
        )


def time_whole_step(count: int) -> Row:
    inputs = fixed_inputs(SIZE, SIZE)
    with tempfile.TemporaryDirectory() as cache, closing(GpuBackend(load_model(), "fp32", Path(cache))) as backend:
        inputs = inputs._replace(state=backend.step(inputs).next_state)
        return Row(WHOLE_STEP, f"{_each_us(lambda: backend.step(inputs), lambda: None, count):.0f} µs")


def measure(duration_s: float) -> Iterator[Row]:
    count = round(10 * duration_s)
    if not kernel_expected():
        yield Row(NAME, "not measured: no GPU here", TARGET)
        return
    yield from race(list(find_rivals()), count)
    yield time_whole_step(count) if gpu_expected() else Row(WHOLE_STEP, "not measured: no TensorRT here")
