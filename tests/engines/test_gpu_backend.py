"""Backend choice, the engine cache and the frame path, on the stand-ins."""

import os
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import onnx
import pytest

from support.steps import assert_same, steps_of
from vitag_edge.limits import MAX_PEOPLE, MAX_PHONES
from vitag_engines.agreement import fixed_inputs
from vitag_engines.cuda import cache, device, kernel
from vitag_engines.cuda.state import CHECKPOINT_STEPS
from vitag_engines.errors import EngineError
from vitag_engines.signature import MAX_BATCH, NO_STATE, Inputs

NETWORKS = ("track_encoder", "phone_encoder", "track_score")


def edited(model, edit, paths=NETWORKS):
    graphs = {path: onnx.load_from_string(model.graphs[path]) for path in paths}
    for graph in graphs.values():
        edit(graph)
    return replace(model, graphs=model.graphs | {path: graph.SerializeToString() for path, graph in graphs.items()})


def test_the_buffers_hold_all_that_the_core_accepts():
    assert max(MAX_PEOPLE, MAX_PHONES) <= MAX_BATCH


@pytest.mark.parametrize("version", ["8.6.2", "10.3.0", "11.4.1"])
def test_each_tensorrt_gives_the_cpus_answers(gpu, choose, cpu, version):
    gpu.set(tensorrt=version)
    backend = choose()
    assert (backend.name, backend.problem) == ("gpu", None)
    assert ["build", []] in gpu.calls  # no TF32
    inputs = fixed_inputs(9, 4)
    assert_same(backend.step(inputs), cpu.step(inputs))
    assert backend.name == "gpu"


def test_fp16_is_built_where_tensorrt_can_and_refused_where_it_cannot(gpu, choose):
    assert choose(precision="fp16").name == "gpu"
    assert ["build", ["FP16"]] in gpu.calls
    gpu.set(tensorrt="11.4.1")
    backend = choose(precision="fp16")
    assert backend.name == "cpu"
    assert "engine.precision" in backend.problem


def test_a_step_copies_once_each_way_and_waits_once_and_the_state_stays_on_the_device(gpu, choose):
    backend, state, copied_states = choose(), NO_STATE, []
    for index, inputs in enumerate(steps_of(2 * CHECKPOINT_STEPS + 1)):
        before = len(gpu.calls)
        state = backend.step(inputs._replace(state=state)).next_state
        calls = gpu.calls[before:]
        if index > 1:  # by when it has allocated all that it needs
            assert [name for name, *_ in calls] == [
                *("memcpy_htod_async", "execute", "execute", "launch", "execute", "memcpy_dtoh_async", "synchronize")
            ]
            assert len({stream for _, stream, *_ in calls}) == 1
            assert calls[0][2] < inputs.state.nbytes
            copied_states.append(calls[-2][2] > inputs.state.nbytes)
    assert sum(copied_states) == 2


@pytest.mark.parametrize("fails_at", [1, 5, CHECKPOINT_STEPS + 1, CHECKPOINT_STEPS + 4, None])
def test_the_cpu_carries_on_from_the_state_of_a_gpu_that_fails(gpu, choose, cpu, fails_at):
    backend, state, cpu_state = choose(), NO_STATE, NO_STATE
    for index, inputs in enumerate(steps_of(CHECKPOINT_STEPS + 6)):
        if index == fails_at:
            gpu.set(fault="launch_fails")
        found, expected = backend.step(inputs._replace(state=state)), cpu.step(inputs._replace(state=cpu_state))
        assert_same(found[:-1], expected[:-1])
        state, cpu_state = found.next_state, expected.next_state
    assert backend.name == ("cpu" if fails_at else "gpu")


def test_a_result_outlives_the_next_frame(choose, cpu):
    backend = choose()
    first = backend.step(fixed_inputs(5, 5))
    backend.step(fixed_inputs(6, 6))
    assert_same(first, cpu.step(fixed_inputs(5, 5)))


def test_strided_and_double_inputs_are_read_rightly_from_any_thread(choose, cpu):
    backend, inputs = choose(), fixed_inputs(7, 6)
    awkward = Inputs(*(np.asfortranarray(tensor, float) for tensor in inputs))
    with ThreadPoolExecutor() as pool:
        assert_same(pool.submit(backend.step, awkward).result(), cpu.step(inputs))
    assert backend.name == "gpu"


@pytest.mark.parametrize(
    ("jetson", "driver", "setting", "name"),
    [
        (False, False, "auto", "cpu"),
        (True, False, "auto", "gpu"),
        (False, True, "auto", "gpu"),
        (True, True, "cpu", "cpu"),
    ],
)
def test_auto_takes_the_gpu_where_there_is_one(choose, monkeypatch, tmp_path, jetson, driver, setting, name):
    monkeypatch.setattr(device, "JETSON_RELEASE", tmp_path if jetson else tmp_path / "absent")
    monkeypatch.setattr(device, "NVIDIA_DRIVER", tmp_path if driver else tmp_path / "absent")
    backend = choose(backend=setting)
    assert (backend.name, backend.problem) == (name, None)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("unimportable", "tensorrt cannot be imported (ImportError: libnvinfer"),
        ("no_device", "group `video`"),
        ("parse", "cannot import the model: No importer registered"),
        ("build", "could not build the engine"),
        ("load", "could not load the engine"),
        ("execute", "could not run the engine"),
        ("launch_fails", "unspecified launch failure"),
        ("nan", "NaN"),
        ("wrong_track_code", "track_encoder differs"),
        ("wrong_phone_code", "phone_encoder differs"),
        ("wrong_cost", "bhattacharyya differs"),
        ("wrong_next_state", "track_score differs"),
    ],
)
def test_a_jetson_with_a_bad_gpu_starts_on_the_cpu_and_says_why(gpu, choose, cpu, monkeypatch, tmp_path, fault, cause):
    monkeypatch.setattr(device, "JETSON_RELEASE", tmp_path)
    gpu.set(fault=fault)
    backend = choose(backend="auto")
    assert backend.name == "cpu"
    assert cause in backend.problem
    assert "\n" not in backend.problem
    assert_same(backend.step(fixed_inputs(4, 4)), cpu.step(fixed_inputs(4, 4)))


@pytest.mark.parametrize(
    ("fault", "cause"), [("execute", "run the engine"), ("launch_fails", "launch"), ("nan", "NaN")]
)
def test_the_frame_on_which_the_gpu_fails_is_answered_by_the_cpu(gpu, choose, cpu, fault, cause):
    backend, inputs = choose(), fixed_inputs(6, 5)
    assert backend.name == "gpu"
    gpu.set(fault=fault)
    assert_same(backend.step(inputs), cpu.step(inputs))
    assert backend.name == "cpu"
    assert cause in backend.problem


@pytest.mark.parametrize("path", NETWORKS)
def test_a_model_that_gives_nan_is_refused(choose, model, path):
    def poison(graph):
        for weights in graph.graph.initializer:
            if weights.data_type == onnx.TensorProto.FLOAT:
                weights.CopyFrom(onnx.numpy_helper.from_array(np.full(weights.dims, np.nan, np.float32), weights.name))

    with pytest.raises(EngineError, match="NaN"):
        choose(edited(model, poison, [path]), backend="cpu")


def test_a_graph_that_does_not_run_is_refused(choose, model):
    with pytest.raises(EngineError, match="does not run here"):
        choose(replace(model, graphs={path: graph[:1000] for path, graph in model.graphs.items()}), backend="cpu")


def test_a_second_start_compiles_nothing_and_needs_no_nvcc(gpu, choose, monkeypatch, tmp_path):
    choose()
    monkeypatch.setattr(kernel, "find_nvcc", lambda: None)
    assert choose().problem is None
    assert (gpu.count("build"), gpu.count("nvcc")) == (3, 1)
    assert "nvcc is neither on PATH" in choose(cache_dir=tmp_path / "empty").problem


def test_whatever_an_engine_depends_on_is_in_its_key_and_old_ones_go(gpu, choose, model, tmp_path):
    other = edited(model, lambda graph: setattr(graph, "doc_string", "retrained"))
    starts = [
        ({}, {}),
        ({}, {"model": other}),
        ({}, {"precision": "fp16"}),
        ({"tensorrt": "10.13.0"}, {}),
        ({"gpu": "Orin Nano"}, {}),
        ({"capability": [11, 0]}, {}),
    ]
    for count, (machine, settings) in enumerate(starts, 1):
        gpu.set(**machine)
        assert choose(**settings).problem is None
        assert gpu.count("build") == gpu.count("deserialize") == 3 * count  # no stale engine was even tried
    assert [call[1] for call in gpu.calls if call[0] == "nvcc"] == ["sm_87", "sm_110"]
    assert len(list((tmp_path / "cache").glob("engine-*"))) == cache.KEPT


@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: data[: len(data) // 2], lambda data: data[:-9] + bytes([data[-9] ^ 1]) + data[-8:]],
    ids=["empty", "cut", "one bit"],
)
def test_damaged_files_are_rebuilt(gpu, choose, tmp_path, damage):
    choose()
    for path in (tmp_path / "cache").iterdir():
        path.write_bytes(damage(path.read_bytes()))
    assert [choose().problem, choose().problem] == [None, None]
    assert (gpu.count("build"), gpu.count("nvcc")) == (6, 2)


def test_an_intact_engine_that_tensorrt_refuses_is_rebuilt(gpu, choose, tmp_path):
    choose()
    old = set((tmp_path / "cache").glob("engine-*"))
    gpu.set(tensorrt="8.6.2")
    choose()
    min(old).replace(min(set((tmp_path / "cache").glob("engine-*")) - old))
    assert choose().problem is None
    assert gpu.count("build") == 7


def test_a_full_disk_leaves_no_half_file_and_the_gpu_still_runs(choose, monkeypatch, tmp_path):
    def full(handle):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    backend = choose()
    assert backend.name == "gpu"
    assert f"{tmp_path / 'cache'}: No space left" in backend.problem
    assert list((tmp_path / "cache").iterdir()) == []


def vitag(tmp_path, *arguments):
    config = tmp_path / "pole.toml"
    config.write_text(
        'pole = "p"\ncamera.source = "mqtt"\nengine = { backend = "gpu", cache_dir = "cache" }\n[site]\n'
        "mount = { height_m = 3, pitch_deg = 17 }\n"
        "camera = { width = 1280, height = 720, fx = 500, fy = 500, cx = 640, cy = 360 }"
    )
    command = [sys.executable, "-m", "vitag_tools", *arguments, "--config", config]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


def test_engine_build_fills_the_cache_that_the_daemon_reads(gpu, choose, tmp_path):
    result = vitag(tmp_path, "engine", "build")
    assert result.returncode == 0, result.stderr
    assert "Built for Orin (sm_87), TensorRT 10.3.0" in result.stdout
    assert choose().name == "gpu"
    assert (gpu.count("build"), gpu.count("nvcc")) == (3, 1)


def test_engine_build_fails_in_one_line(gpu, tmp_path):
    gpu.set(fault="launch_fails")
    result = vitag(tmp_path, "engine", "build")
    assert (result.returncode, result.stderr) == (
        1,
        "vitag: LogicError: cuLaunchKernel failed: unspecified launch failure\n",
    )


@pytest.mark.parametrize(("fault", "status"), [(None, 0), ("wrong_cost", 1)])
def test_selftest_reports_on_the_gpu(gpu, tmp_path, fault, status):
    gpu.set(fault=fault)
    result = vitag(tmp_path, "selftest")
    results = Counter(line.split()[0] for line in result.stdout.splitlines())
    assert (result.returncode, bool(results["FAILED"]), results["skipped"]) == (status, bool(status), 1), result
    assert f"{MAX_PEOPLE} people by {MAX_PHONES} phones" in result.stdout
