"""Finding the GPU, and its CUDA context."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from vitag_engines.cuda.errors import GpuError, describe

JETSON_RELEASE = Path("/etc/nv_tegra_release")
NVIDIA_DRIVER = Path("/proc/driver/nvidia")


def gpu_expected() -> bool:
    """True on any Jetson, whatever its state, and on another machine that has NVIDIA's driver and TensorRT."""
    return JETSON_RELEASE.exists() or (NVIDIA_DRIVER.exists() and find_spec("tensorrt") is not None)


def kernel_expected() -> bool:
    """The kernel alone needs no TensorRT."""
    return gpu_expected() or (NVIDIA_DRIVER.exists() and find_spec("pycuda") is not None)


def _binding(module: str, remedy: str) -> Any:
    try:
        return import_module(module)
    except (ImportError, OSError, ValueError) as error:  # ValueError: built for another NumPy
        raise GpuError(f"{module} cannot be imported ({describe(error)}). {remedy}") from error


class Device:
    """The first GPU. PyCUDA releases the context once nothing refers to it."""

    def __init__(self) -> None:
        self.cuda = _binding("pycuda.driver", "Install vitag with its `gpu` extra.")
        try:
            self.cuda.init()
            device = self.cuda.Device(0)
            self._context = device.retain_primary_context()  # the one that TensorRT uses too
        except self.cuda.Error as error:
            raise GpuError(f"CUDA finds no GPU ({describe(error)}). Is this user in the group `video`?") from error
        self.name: str = device.name()
        self.architecture = "sm_{}{}".format(*device.compute_capability())

    @cached_property
    def trt(self) -> Any:
        """Imported at its first use, since the kernel runs without it."""
        return _binding("tensorrt", "Install JetPack's python3-libnvinfer, in a venv with system site packages.")

    @contextmanager
    def current(self) -> Iterator[None]:
        """Surrounds every use of the GPU. PyCUDA aborts a process that exits with a context still pushed."""
        self._context.push()
        try:
            yield
        finally:
            self._context.pop()

    def __str__(self) -> str:
        return f"{self.name} ({self.architecture}), TensorRT {self.trt.__version__}"
