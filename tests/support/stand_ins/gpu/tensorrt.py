"""TensorRT 8.6, 10 or 11, each with only the names that it really has. ONNX Runtime does the sums.

Like the real one, it fails by returning None or False, and loads only what its own version built on its own GPU.

Settings: `tensorrt`, a version, and `fault`, which is "unimportable", "parse", "build", "load", "execute", "nan",
or "wrong_" and the name of an output.
"""

import enum as _enum
import json as _json
import os as _os
import weakref as _weakref

import numpy as _np
import onnxruntime as _onnxruntime
from pycuda import driver as _cuda
from stand_in import Script as _Script

_script = _Script("gpu")
if _script.get("fault") == "unimportable":
    raise ImportError("libnvinfer.so.10: cannot open shared object file: No such file or directory")

__version__ = _script.get("tensorrt", "10.3.0")
_major = int(__version__.partition(".")[0])

NetworkDefinitionCreationFlag = _enum.IntEnum(
    "NetworkDefinitionCreationFlag",
    {8: {"EXPLICIT_BATCH": 0}, 10: {"EXPLICIT_BATCH": 0, "STRONGLY_TYPED": 1}, 11: {"STRONGLY_TYPED": 0}}[_major],
)
BuilderFlag = _enum.Enum("BuilderFlag", ["TF32", "FP16"] if _major < 11 else ["TF32"])
MemoryPoolType = _enum.Enum("MemoryPoolType", ["WORKSPACE"])


def _session(onnx):
    options = _onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return _onnxruntime.InferenceSession(onnx, options)


class Logger:
    WARNING = 2

    def __init__(self, min_severity):
        pass


class Builder:
    __slots__ = ()

    def __init__(self, logger):
        _cuda._enter("Builder")

    def create_network(self, flags=0):
        return INetworkDefinition(flags)

    def create_builder_config(self):
        return IBuilderConfig()

    def create_optimization_profile(self):
        return IOptimizationProfile()

    def build_serialized_network(self, network, config):
        flags = sorted(flag.name for flag in config._flags)
        _cuda._enter("build", flags)
        strongly_typed = _major == 10 and network._flags & 2
        if _script.get("fault") == "build" or not network._onnx or (strongly_typed and "FP16" in flags):
            return None
        shapes = config._profiles[0]._shapes if config._profiles else {}
        for source in _session(network._onnx).get_inputs():
            if source.name not in shapes:
                return None
            for size, least, usual, most in zip(source.shape, *shapes[source.name], strict=True):
                if not least <= usual <= most or (isinstance(size, int) and not least == size == most):
                    return None
        header = {"for": [__version__, _script.get("gpu")], "flags": flags, "shapes": shapes}
        return memoryview(_json.dumps(header).encode() + b"\n" + network._onnx)


class INetworkDefinition:
    __slots__ = ("_flags", "_onnx")

    def __init__(self, flags):
        self._flags, self._onnx = flags, None


class OnnxParser:
    __slots__ = ("_errors", "_network")

    def __init__(self, network, logger):
        self._network, self._errors = network, []

    def parse(self, model):
        if _major == 8 and not self._network._flags & 1:
            self._errors.append("this parser only supports networks with an explicit batch dimension")
        elif _script.get("fault") == "parse":
            self._errors.append("No importer registered for op: Mystery")
        else:
            self._network._onnx = bytes(model)
        return not self._errors

    @property
    def num_errors(self):
        return len(self._errors)

    def get_error(self, index):
        return ParserError(self._errors[index])


class ParserError:
    def __init__(self, text):
        self._text = text

    def desc(self):
        return self._text


class IBuilderConfig:
    __slots__ = ("_flags", "_profiles")

    def __init__(self):
        self._flags, self._profiles = {BuilderFlag.TF32}, []

    def set_flag(self, flag):
        self._flags.add(BuilderFlag(flag))

    def clear_flag(self, flag):
        self._flags.discard(BuilderFlag(flag))

    def set_memory_pool_limit(self, pool, pool_size):
        MemoryPoolType(pool)

    def add_optimization_profile(self, profile):
        self._profiles.append(profile)
        return len(self._profiles) - 1


class IOptimizationProfile:
    __slots__ = ("_shapes",)

    def __init__(self):
        self._shapes = {}

    def set_shape(self, input, min, opt, max):
        self._shapes[input] = min, opt, max


class Runtime:
    def __init__(self, logger):
        _cuda._enter("Runtime")

    def deserialize_cuda_engine(self, serialized_engine):
        _cuda._enter("deserialize")
        header, _, onnx = bytes(serialized_engine).partition(b"\n")
        try:
            header, session = _json.loads(header), _session(onnx)
        except Exception:
            _os.abort()  # the real one may crash on a damaged engine
        if header["for"] != [__version__, _script.get("gpu")] or _script.get("fault") == "load":
            return None
        return ICudaEngine(self, header, session)


class _Made:
    """Must be freed with the CUDA context current, and before whatever made it."""

    def __del__(self):
        if not getattr(_cuda._contexts, "depth", 0) or self._maker() is None:
            _script.log("freed_wrongly", type(self).__name__)


class ICudaEngine(_Made):
    def __init__(self, runtime, header, session):
        self._maker, self._header, self._session = _weakref.ref(runtime), header, session

    def create_execution_context(self):
        _cuda._enter("create_execution_context")
        return IExecutionContext(self)


class IExecutionContext(_Made):
    def __init__(self, engine):
        self._maker, self._header, self._session = _weakref.ref(engine), engine._header, engine._session
        self._inputs = [each.name for each in self._session.get_inputs()]
        self._outputs = [each.name for each in self._session.get_outputs()]
        self._addresses, self._shapes = {}, {}

    def set_input_shape(self, name, shape):
        if name not in self._inputs:
            return False
        least, _, most = self._header["shapes"][name]
        self._shapes[name] = shape
        return all(low <= size <= high for low, size, high in zip(least, shape, most, strict=True))

    def set_tensor_address(self, name, memory):
        self._addresses[name] = int(memory)
        return name in (*self._inputs, *self._outputs) and _cuda._offset(int(memory)) % 256 == 0

    def execute_async_v3(self, stream_handle):
        _cuda._enter("execute", stream_handle)
        fault, shapes, addresses = _script.get("fault"), dict(self._shapes), dict(self._addresses)
        if fault == "execute" or shapes.keys() != {*self._inputs} or addresses.keys() != {*shapes, *self._outputs}:
            return False
        session, targets, rounded = self._session, self._outputs, bool(self._header["flags"])

        def on_device(name, size):
            return _cuda._device_bytes(addresses[name], 4 * size).view(_np.float32)

        def run():
            feed = {name: on_device(name, _np.prod(shape)).reshape(shape) for name, shape in shapes.items()}
            for target, result in zip(targets, session.run(None, feed), strict=True):
                if rounded:  # TF32 and FP16 both keep 10 bits
                    result = result.astype(_np.float16).astype(_np.float32)
                result += {"nan": _np.nan, f"wrong_{target}": 0.5}.get(fault, 0)
                on_device(target, result.size)[:] = result.ravel()

        _cuda._streams[stream_handle]._queue.append(run)
        return True
