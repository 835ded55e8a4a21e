import sys
from contextlib import ExitStack, closing

import pytest

from support.stand_ins import HERE, StandIn
from vitag_engines.bundle import load_model
from vitag_engines.failover import choose_backend
from vitag_engines.onnx_runner import CpuBackend

BINDINGS = ("tensorrt", "pycuda", "pycuda.driver")


@pytest.fixture(scope="session")
def model():
    return load_model()


@pytest.fixture(scope="session")
def cpu(model):
    return CpuBackend(model)


@pytest.fixture
def gpu(tmp_path, monkeypatch):
    """Stand-ins for TensorRT, PyCUDA and nvcc, here and in child processes."""
    stand_in = StandIn("gpu", tmp_path).install(monkeypatch)
    for folder in (stand_in.folder, HERE / "shared"):
        monkeypatch.syspath_prepend(folder)
    for name in BINDINGS:
        monkeypatch.delitem(sys.modules, name, raising=False)
    yield stand_in
    for name in BINDINGS:
        sys.modules.pop(name, None)
    assert stand_in.count("freed_wrongly") == 0


@pytest.fixture
def choose(gpu, model, tmp_path):
    """Start a backend as the daemon does."""

    def choose(model=model, backend="gpu", precision="fp32", cache_dir=tmp_path / "cache"):
        sys.modules.pop("tensorrt", None)  # its version may have changed
        return stack.enter_context(
            closing(choose_backend(model, backend=backend, precision=precision, cache_dir=cache_dir))
        )

    with ExitStack() as stack:
        yield choose
