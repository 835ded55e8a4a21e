"""One frame on the GPU: two uploads, the engine, the kernel and two downloads on one stream, then one wait."""

from __future__ import annotations

import traceback
from pathlib import Path

import numpy as np

from vitag_engines.backend import CAMERA_FEATURES, CHANNELS, WINDOW_FRAMES, Comparison, Floats, Mask, Observed
from vitag_engines.gpu.buffers import Buffer
from vitag_engines.gpu.cache import Cache
from vitag_engines.gpu.device import Device
from vitag_engines.gpu.errors import GpuError
from vitag_engines.gpu.kernel import CostKernel
from vitag_engines.gpu.translator import MAX_BATCH, Translator
from vitag_engines.model import Model


class Resources:
    """All that lives in the CUDA context, and so must be made and freed while that is current."""

    def __init__(self, device: Device, cache: Cache, model: Model, precision: str) -> None:
        rows, channels = WINDOW_FRAMES * MAX_BATCH, len(CHANNELS)
        self.stream = device.cuda.Stream()
        self.camera = Buffer(device.cuda, self.stream, 4 * rows * len(CAMERA_FEATURES))
        self.prediction = Buffer(device.cuda, self.stream, 4 * rows * 2 * channels)
        self.observed = Buffer(device.cuda, self.stream, (4 + 4 + 1) * rows * channels + rows)
        self.cost = Buffer(device.cuda, self.stream, 4 * MAX_BATCH * MAX_BATCH * channels)
        self.kernel = CostKernel(device, cache)
        self.translator = Translator(device, cache, model, precision, self.camera.address, self.prediction.address)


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

    def translate(self, camera: Floats) -> int:
        """The prediction stays on the device, for the next `cost`. What comes back is the number of people."""
        people = _within_limit(camera.shape[1], "people")
        if people:
            with self.device.current():
                self.resources.camera.upload(np.asarray(camera, np.float32))
                self.resources.translator.launch(self.resources.stream, people)
        return people

    def cost(self, translation: int, seen: Mask, phones: Observed) -> Comparison:
        people, count = translation, _within_limit(phones.mean.shape[1], "phones")
        gpu = self.resources
        with self.device.current():
            mean, spread = np.asarray(phones.mean, np.float32), np.asarray(phones.spread, np.float32)
            if people and count:
                observed = gpu.observed.upload(mean, spread, phones.valid, seen)
                gpu.kernel.launch(gpu.stream, [gpu.prediction.address, *observed, gpu.cost.address], people, count)
            prediction = gpu.prediction.download(WINDOW_FRAMES, people, 2 * len(CHANNELS))
            cost = gpu.cost.download(people, count, len(CHANNELS))
            gpu.stream.synchronize()
        return Comparison(prediction.copy(), cost.copy())  # the next frame writes over the pinned memory

    def close(self) -> None:
        with self.device.current():
            self.resources.translator.close()
            vars(self.resources).clear()  # a traceback may still hold the object itself


def _within_limit(count: int, what: str) -> int:
    if count > MAX_BATCH:
        raise GpuError(f"{count} {what} are more than the {MAX_BATCH} that the GPU's buffers hold.")
    return count
