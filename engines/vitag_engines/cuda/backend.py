"""One step on the GPU: one copy in, the three engines and the kernel, and one copy out, all on one stream.

The pairs' state stays on the device. Now and then the copy out is longer, and takes it along as a checkpoint.
"""

from __future__ import annotations

import traceback
from pathlib import Path
from weakref import WeakValueDictionary

from vitag_engines.bundle import Model
from vitag_engines.cuda.buffers import Buffer
from vitag_engines.cuda.cache import Cache
from vitag_engines.cuda.device import Device
from vitag_engines.cuda.errors import GpuError
from vitag_engines.cuda.kernel import CostKernel
from vitag_engines.cuda.state import CHECKPOINT_STEPS, DeviceState
from vitag_engines.signature import BHATTACHARYYA, GRAPHS, MAX_BATCH, TILE_PHONES, Floats, Inputs, Outputs, shape_of
from vitag_engines.stages import StageTimer, untimed
from vitag_engines.tensorrt.engine import Engine


class Resources:
    """All that lives in the CUDA context, and so must be made and freed while that is current."""

    def __init__(self, device: Device, cache: Cache, model: Model, precision: str) -> None:
        self.stream = stream = device.cuda.Stream()
        self.inputs = Buffer(device.cuda, stream, Inputs._fields)
        self.comparison = Buffer(device.cuda, stream, BHATTACHARYYA.outputs)
        self.states: WeakValueDictionary[int, DeviceState] = WeakValueDictionary()  # by the outputs that hold each
        self.outputs: list[Buffer] = []
        self._cuda = device.cuda
        self.kernel = CostKernel(device, stream, cache)
        self.engines = {}
        for graph in GRAPHS:
            if graph is not BHATTACHARYYA:
                self.engines[graph.name] = Engine(device, stream, cache, graph, model.graphs[graph.name], precision)

    def free_outputs(self, phones: int) -> int:
        """A pole soon has one for each of its tiles and one more, and then allocates nothing."""
        for index, buffer in enumerate(self.outputs):
            if index not in self.states and buffer.phones >= phones:
                return index
        self.outputs.append(Buffer(self._cuda, self.stream, Outputs._fields, max(phones, TILE_PHONES)))
        return len(self.outputs) - 1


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
        gpu, sizes, state_sizes = self.resources, inputs.sizes, inputs.state_sizes
        if (most := max(*sizes, *state_sizes)) > MAX_BATCH:
            raise GpuError(f"{most} tracks or phones are more than the {MAX_BATCH} that the GPU's buffers hold.")
        state, resident = inputs.state, isinstance(inputs.state, DeviceState)
        checkpoint, since = (state.checkpoint, state.since) if resident else (state, ())
        since = (*since, inputs._replace(state=None))
        with self.device.current():
            outputs = gpu.outputs[index := gpu.free_outputs(sizes[1])]
            addresses: dict[str, int] = {}
            for buffer in (gpu.inputs, gpu.comparison, outputs):
                buffer.lay_out(*sizes, (0, 0, len(inputs.track_from)) if resident else state_sizes)
                addresses |= buffer.addresses
            for name, tensor in (inputs._replace(state=0) if resident else inputs)._asdict().items():
                gpu.inputs.host[name][...] = tensor
            if resident:
                addresses["state"] = state.address
            gpu.inputs.upload()
            for graph in GRAPHS:
                with stage(graph.stage):
                    if all(0 not in shape_of(name, *sizes) for name in graph.inputs):  # CUDA refuses an empty grid
                        if graph is BHATTACHARYYA:
                            gpu.kernel.launch(addresses, *sizes)
                        else:
                            gpu.engines[graph.name].launch(addresses, *sizes, state_sizes)
                    if graph is GRAPHS[-1]:
                        outputs.download(up_to="next_state" if resident and len(since) < CHECKPOINT_STEPS else None)
                        gpu.stream.synchronize()
        # A later step writes over the pinned memory.
        found = {name: outputs.host[name].copy() for name in Outputs._fields[:-1]}
        if not resident or len(since) == CHECKPOINT_STEPS:
            checkpoint, since = outputs.host["next_state"].copy(), ()
        shape, address = outputs.host["next_state"].shape, outputs.addresses["next_state"]
        gpu.states[index] = next_state = DeviceState(shape, address, checkpoint, since)
        return Outputs(**found, next_state=next_state)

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
