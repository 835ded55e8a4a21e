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
from vitag_engines.signature import BHATTACHARYYA, QUANTITIES, STD_FLOOR

SOURCE = Path(__file__).with_name("bhattacharyya.cu")
THREADS_PER_BLOCK = 128
TRACKS_PER_THREAD = 4  # more would save reads of the phones' codes, but leave a small frame too few blocks
DEFINES = (f"-DQUANTITIES={QUANTITIES.size}", f"-DTRACKS_PER_THREAD={TRACKS_PER_THREAD}", f"-DSTD_FLOOR={STD_FLOOR}f")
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
    def __init__(self, device: Device, stream: Any, cache: Cache) -> None:
        def load(cubin: bytes) -> Any:
            try:
                return device.cuda.module_from_buffer(cubin)
            except device.cuda.Error as error:
                raise GpuError(f"CUDA refuses the compiled kernel: {describe(error)}") from error

        key = (SOURCE.read_bytes(), DEFINES, device.architecture, device.cuda.get_driver_version())
        self._stream = stream
        self._module = cache.fetch("kernel", key, lambda: compile_kernel(device.architecture), load)
        self._function = self._module.get_function("bhattacharyya")
        self._function.prepare("PPPii")

    def launch(self, addresses: dict[str, int], tracks: int, phones: int) -> None:
        grid = (-(-phones * QUANTITIES.size // THREADS_PER_BLOCK), -(-tracks // TRACKS_PER_THREAD))
        arrays = [addresses[name] for name in BHATTACHARYYA.inputs | BHATTACHARYYA.outputs]
        self._function.prepared_async_call(grid, (THREADS_PER_BLOCK, 1, 1), self._stream, *arrays, tracks, phones)
