"""One graph as a TensorRT engine, through the calls that versions 8.6, 10 and 11 share."""

from __future__ import annotations

import hashlib
from functools import cache
from typing import Any

from vitag_engines.cuda.cache import Cache
from vitag_engines.cuda.device import Device
from vitag_engines.cuda.errors import GpuError
from vitag_engines.signature import MAX_BATCH, Signature, shape_of

USUAL_BATCH = 16  # TensorRT picks the tactics that are fastest at this size
WORKSPACE_BYTES = 256 * 1024 * 1024  # a Jetson's GPU shares its memory with the ZED SDK and all else
# The least, usual and most tracks or phones, each with its N1. Some tracks wait, or the builder would never see any.
BATCHES = ((1, 1), (USUAL_BATCH, USUAL_BATCH + 1), (MAX_BATCH, MAX_BATCH))


@cache
def _logger(trt: Any) -> Any:
    # TensorRT keeps the first logger that it is given, so that one must outlive every engine.
    return trt.Logger(trt.Logger.WARNING)


def build_engine(trt: Any, graph: Signature, onnx: bytes, precision: str) -> bytes:
    builder = trt.Builder(_logger(trt))
    explicit_batch = trt.__version__.startswith("8.")  # later versions know no other kind
    network = builder.create_network(
        1 << int(trt.NetworkDefinitionCreationFlag.EXPLICIT_BATCH) if explicit_batch else 0
    )
    parser = trt.OnnxParser(network, _logger(trt))
    if not parser.parse(onnx):
        errors = "; ".join(parser.get_error(index).desc() for index in range(parser.num_errors))
        raise GpuError(f"TensorRT {trt.__version__} cannot import the model: {' '.join(errors.split())}")

    config = builder.create_builder_config()
    config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, WORKSPACE_BYTES)
    config.clear_flag(trt.BuilderFlag.TF32)  # on by default, and no more exact than fp16
    if precision == "fp16":
        if not hasattr(trt.BuilderFlag, "FP16"):
            raise GpuError(f'engine.precision: TensorRT {trt.__version__} cannot lower a model to fp16. Use "fp32".')
        config.set_flag(trt.BuilderFlag.FP16)
    profile = builder.create_optimization_profile()
    for name in graph.inputs:
        profile.set_shape(name, *(shape_of(name, size, size, (size, size, kept)) for size, kept in BATCHES))
    config.add_optimization_profile(profile)

    plan = builder.build_serialized_network(network, config)
    if plan is None:
        raise GpuError(f"TensorRT {trt.__version__} could not build the engine. Its own log lines say why.")
    return bytes(plan)


class Engine:
    def __init__(self, device: Device, stream: Any, cache: Cache, graph: Signature, onnx: bytes, precision: str):
        trt = device.trt
        self._graph, self._stream = graph, stream
        self._shapes: dict[str, tuple[int, ...]] = {}
        self._runtime = trt.Runtime(_logger(trt))
        key = (hashlib.sha256(onnx).hexdigest(), trt.__version__, device.name, device.architecture, precision, BATCHES)
        self._engine = cache.fetch("engine", key, lambda: build_engine(trt, graph, onnx, precision), self._load)
        self._context = _checked(self._engine.create_execution_context(), "create an execution context")

    def launch(self, addresses: dict[str, int], tracks: int, phones: int, state_sizes: tuple[int, ...]) -> None:
        for name in self._graph.inputs:
            shape = shape_of(name, tracks, phones, state_sizes)
            if shape != self._shapes.get(name):  # TensorRT then plans again
                _checked(self._context.set_input_shape(name, shape), f"take {name} of shape {shape}")
                self._shapes[name] = shape
        for name in self._graph.inputs | self._graph.outputs:
            _checked(self._context.set_tensor_address(name, addresses[name]), f"bind {name}")
        _checked(self._context.execute_async_v3(self._stream.handle), "run the engine")

    def close(self) -> None:
        del self._context, self._engine, self._runtime  # each must go before the one that made it

    def _load(self, plan: bytes) -> Any:
        return _checked(self._runtime.deserialize_cuda_engine(plan), "load the engine")


def _checked(result: Any, action: str) -> Any:
    """TensorRT fails by returning None or False."""
    if result is None or result is False:
        raise GpuError(f"TensorRT could not {action}. Its own log lines say why.")
    return result
