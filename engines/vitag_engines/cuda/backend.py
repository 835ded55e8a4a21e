"""One frame on the GPU: the uploads, both engines, the kernel and the downloads on one stream, then one wait."""

from __future__ import annotations

import traceback
from pathlib import Path

import numpy as np

from vitag_engines.bundle import Model
from vitag_engines.cuda.buffers import Buffer
from vitag_engines.cuda.cache import Cache
from vitag_engines.cuda.device import Device
from vitag_engines.cuda.errors import GpuError
from vitag_engines.cuda.kernel import CostKernel
from vitag_engines.signature import CHANNELS, TO_CAMERA, TO_PHONE, WINDOW_FRAMES, Comparison, Floats, Mask, Observed
from vitag_engines.tensorrt.engine import MAX_BATCH, Translator


class Resources:
    """All that lives in the CUDA context, and so must be made and freed while that is current."""

    def __init__(self, device: Device, cache: Cache, model: Model, precision: str) -> None:
        rows, channels = WINDOW_FRAMES * MAX_BATCH, len(CHANNELS)
        self.stream = device.cuda.Stream()
        self.observed = Buffer(device.cuda, self.stream, (4 + 4 + 1) * rows * channels + rows)
        self.cost = Buffer(device.cuda, self.stream, 4 * MAX_BATCH * MAX_BATCH * channels)
        self.kernel = CostKernel(device, cache)
        self.to_phone = Translator(device, self.stream, cache, TO_PHONE, model.graphs[TO_PHONE], precision)
        self.to_camera = Translator(device, self.stream, cache, TO_CAMERA, model.graphs[TO_CAMERA], precision)


class GpuBackend:
    name = "gpu"

    def __init__(self, model: Model, precision: str, cache_dir: Path) -> None:
        """Compiles whatever the cache lacks, which can take minutes."""
        self.device = Device()
        self.cache = Cache(cache_dir)
        with self.device.current():
            try:
                self.resources = Resources(self.device, self.cache, model, precision)
            except Exception as error:
                traceback.clear_frames(error.__traceback__)  # frees the half that was made, while CUDA still can
                raise

    def translate(self, camera: Floats, trails: Floats) -> tuple[int, int]:
        """The answers stay on the device, for the next `cost`. What comes back is the number of people and phones."""
        counts = _within_limit(camera.shape[1], "people"), _within_limit(trails.shape[1], "phones")
        with self.device.current():
            self.resources.to_phone.launch(camera)
            self.resources.to_camera.launch(trails)
        return counts

    def cost(self, translation: tuple[int, int], seen: Mask, phones: Observed) -> Comparison:
        (people, count), gpu = translation, self.resources
        with self.device.current():
            mean, spread = np.asarray(phones.mean, np.float32), np.asarray(phones.spread, np.float32)
            if people and count:
                observed = gpu.observed.upload(mean, spread, phones.valid, seen)
                gpu.kernel.launch(gpu.stream, [gpu.to_phone.output.address, *observed, gpu.cost.address], people, count)
            answers = gpu.to_phone.download(people), gpu.to_camera.download(count)
            cost = gpu.cost.download(people, count, len(CHANNELS))
            gpu.stream.synchronize()
        return Comparison(*map(np.copy, (*answers, cost)))  # the next frame writes over the pinned memory

    def close(self) -> None:
        with self.device.current():
            self.resources.to_phone.close()
            self.resources.to_camera.close()
            vars(self.resources).clear()  # a traceback may still hold the object itself


def _within_limit(count: int, what: str) -> int:
    if count > MAX_BATCH:
        raise GpuError(f"{count} {what} are more than the {MAX_BATCH} that the GPU's buffers hold.")
    return count
