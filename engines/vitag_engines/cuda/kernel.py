"""Compiling and launching `bhattacharyya.cu`."""

from __future__ import annotations

import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from vitag_engines.cuda.cache import Cache
from vitag_engines.cuda.device import Device
from vitag_engines.cuda.errors import GpuError, describe
from vitag_engines.signature import CHANNELS, SPREAD_FLOOR, WINDOW_FRAMES

SOURCE = Path(__file__).with_name("bhattacharyya.cu")
THREADS_PER_BLOCK = 128
PEOPLE_PER_THREAD = 4  # more would save reads of the phones' windows, but leave a small frame too few blocks
DEFINES = (
    f"-DFRAMES={WINDOW_FRAMES}",
    f"-DCHANNELS={len(CHANNELS)}",
    f"-DPEOPLE_PER_THREAD={PEOPLE_PER_THREAD}",
    f"-DSPREAD_FLOOR={float(SPREAD_FLOOR)}f",
)
CUDA_BIN = "/usr/local/cuda/bin"  # JetPack leaves it off PATH


def find_nvcc() -> str | None:
    return shutil.which("nvcc", path=os.pathsep.join([*os.get_exec_path(), CUDA_BIN]))


def compile_kernel(architecture: str) -> bytes:
    """A cubin. PyCUDA's own compiler would need nvcc at every start, even with its cache warm."""
    nvcc = find_nvcc()
    if nvcc is None:
        raise GpuError(f"nvcc is neither on PATH nor in {CUDA_BIN}. Install JetPack's CUDA toolkit.")
    with tempfile.TemporaryDirectory() as folder:
        cubin = Path(folder, "kernel.cubin")
        command = [nvcc, "--cubin", f"-arch={architecture}", *DEFINES, "-o", str(cubin), str(SOURCE)]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        if result.returncode:
            raise GpuError(f"nvcc cannot compile the kernel for {architecture}: {' '.join(result.stderr.split())}")
        return cubin.read_bytes()


class CostKernel:
    def __init__(self, device: Device, cache: Cache) -> None:
        def load(cubin: bytes) -> Any:
            try:
                return device.cuda.module_from_buffer(cubin)
            except device.cuda.Error as error:
                raise GpuError(f"CUDA refuses the compiled kernel: {describe(error)}") from error

        key = (SOURCE.read_bytes(), DEFINES, device.architecture, device.cuda.get_driver_version())
        self._module = cache.fetch("kernel", key, lambda: compile_kernel(device.architecture), load)
        self._function = self._module.get_function("bhattacharyya")
        self._function.prepare("PPPPPPii")

    def launch(self, stream: Any, addresses: list[int], people: int, phones: int) -> None:
        """`addresses` are those of the kernel's six arrays, in its order. CUDA refuses an empty grid."""
        grid = (-(-phones * len(CHANNELS) // THREADS_PER_BLOCK), -(-people // PEOPLE_PER_THREAD))
        self._function.prepared_async_call(grid, (THREADS_PER_BLOCK, 1, 1), stream, *addresses, people, phones)
