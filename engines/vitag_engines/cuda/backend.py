"""One step on the GPU: one copy in, the three engines and the kernel, and one copy out, all on one stream."""

from __future__ import annotations

import traceback
from pathlib import Path

from vitag_engines.bundle import Model
from vitag_engines.cuda.buffers import Buffer
from vitag_engines.cuda.cache import Cache
from vitag_engines.cuda.device import Device
from vitag_engines.cuda.errors import GpuError
from vitag_engines.cuda.kernel import CostKernel
from vitag_engines.signature import BHATTACHARYYA, GRAPHS, MAX_BATCH, Floats, Inputs, Outputs, shape_of
from vitag_engines.stages import StageTimer, untimed
from vitag_engines.tensorrt.engine import Engine


class Resources:
    """All that lives in the CUDA context, and so must be made and freed while that is current."""

    def __init__(self, device: Device, cache: Cache, model: Model, precision: str) -> None:
        self.stream = stream = device.cuda.Stream()
        self.inputs, self.comparison, self.outputs = (
            Buffer(device.cuda, stream, names) for names in (Inputs._fields, BHATTACHARYYA.outputs, Outputs._fields)
        )
        self.kernel = CostKernel(device, stream, cache)
        self.engines = {}
        for graph in GRAPHS:
            if graph is not BHATTACHARYYA:
                self.engines[graph.name] = Engine(device, stream, cache, graph, model.graphs[graph.name], precision)

    def lay_out(self, tracks: int, phones: int) -> dict[str, int]:
        """Every tensor's address on the device."""
        for buffer in (self.inputs, self.comparison, self.outputs):
            buffer.lay_out(tracks, phones)
        return self.inputs.addresses | self.comparison.addresses | self.outputs.addresses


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

    def step(self, inputs: Inputs, stage: StageTimer = untimed) -> Outputs:
        """The work is only queued, so nearly all of its time counts towards the last graph's stage."""
        gpu, sizes = self.resources, inputs.sizes
        if max(sizes) > MAX_BATCH:
            raise GpuError(f"{max(sizes)} tracks or phones are more than the {MAX_BATCH} that the GPU's buffers hold.")
        with self.device.current():
            addresses = gpu.lay_out(*sizes)
            for name, tensor in inputs._asdict().items():
                gpu.inputs.host[name][...] = tensor
            gpu.inputs.upload()
            for graph in GRAPHS:
                with stage(graph.stage):
                    if all(0 not in shape_of(name, *sizes) for name in graph.inputs):  # CUDA refuses an empty grid
                        gpu.engines.get(graph.name, gpu.kernel).launch(addresses, *sizes)
                    if graph is GRAPHS[-1]:
                        gpu.outputs.download()
                        gpu.stream.synchronize()
        # The next step writes over the pinned memory.
        return Outputs(*(gpu.outputs.host[name].copy() for name in Outputs._fields))

    def last_comparison(self) -> Floats:
        """The kernel's own output, which otherwise never leaves the device."""
        with self.device.current():
            self.resources.comparison.download()
            self.resources.stream.synchronize()
        return self.resources.comparison.host["comparison"].copy()

    def close(self) -> None:
        with self.device.current():
            for engine in self.resources.engines.values():
                engine.close()
            vars(self.resources).clear()  # a traceback may still hold the object itself
