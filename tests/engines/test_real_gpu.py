"""On a real GPU, where there is one: the checks of `vitag selftest`, and the backend without TensorRT."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest

from support.steps import assert_same, steps_of
from vitag_edge.config import Config, EngineSettings
from vitag_edge.site import Mount, Site
from vitag_engines.agreement import START_UP_SIZES, disagreement
from vitag_engines.cuda import backend
from vitag_engines.cuda.device import Device, gpu_expected, kernel_expected
from vitag_engines.cuda.state import CHECKPOINT_STEPS
from vitag_engines.signature import MAX_BATCH, NO_STATE, shape_of
from vitag_tools.ops.selftest import check_gpu

pytestmark = pytest.mark.skipif(not kernel_expected(), reason="there is no NVIDIA GPU with PyCUDA here")


@pytest.mark.skipif(not gpu_expected(), reason="there is no TensorRT here")
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_the_gpu_agrees_with_the_cpu_when_built_and_when_cached(model, tmp_path, precision):
    if precision == "fp16" and not hasattr(Device().trt.BuilderFlag, "FP16"):
        pytest.skip("this TensorRT cannot lower a model to fp16")
    config = Config("p", Site(Mount(3.0)), engine=EngineSettings("gpu", precision, cache_dir=str(tmp_path)))
    for _ in range(2):
        findings = list(check_gpu(config, model))
        assert {finding.result for finding in findings} == {"ok"}, findings


@pytest.fixture
def start(model, cpu, tmp_path, monkeypatch):
    """The backend on real CUDA. In place of each engine, the CPU reads its tensors from the device and writes back."""

    class HostEngine:
        def __init__(self, device, stream, cache, graph, onnx, precision):
            self.cuda, self.stream, self.graph = device.cuda, stream, graph

        def launch(self, addresses, tracks, phones, state_sizes):
            shapes = {name: shape_of(name, tracks, phones, state_sizes) for name in self.graph.inputs}
            feed = {name: np.empty(shape, np.float32) for name, shape in shapes.items()}
            self.stream.synchronize()
            for name, tensor in feed.items():
                self.cuda.memcpy_dtoh(tensor, addresses[name])
            for name, tensor in cpu.run(self.graph, feed, tracks, phones).items():
                self.cuda.memcpy_htod(addresses[name], tensor)

        def close(self):
            del self.stream

    monkeypatch.setattr(backend, "Engine", HostEngine)
    return lambda: closing(backend.GpuBackend(model, "fp32", tmp_path))


def test_the_start_up_check_passes_with_the_kernel_compiled_and_then_cached(start, cpu):
    for built in (True, False):
        with start() as gpu:
            assert gpu.cache.built == built
            for sizes in (*START_UP_SIZES, (MAX_BATCH, MAX_BATCH)):
                assert disagreement(gpu, cpu, "fp32", *sizes) is None


def test_the_state_on_the_device_follows_the_cpus_from_another_thread_and_can_be_recovered(start, cpu):
    state = cpu_state = NO_STATE
    with start() as gpu, ThreadPoolExecutor() as pool:
        for inputs in steps_of(2 * CHECKPOINT_STEPS + 4):
            found = pool.submit(gpu.step, inputs._replace(state=state)).result()
            expected = cpu.step(inputs._replace(state=cpu_state))
            assert_same(found[:-1], expected[:-1])
            state, cpu_state = found.next_state, expected.next_state
    assert_same([state.recover(cpu)], [cpu_state])


def test_a_process_that_has_opened_the_gpu_exits_cleanly():
    program = "from vitag_engines.cuda.device import Device\nwith (device := Device()).current(): device.cuda.Stream()"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, b"")
