"""An Orin whose power mode switches cores off, so that ONNX Runtime aborts whatever process loads it."""

from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from support.daemon import vitag
from support.stand_ins import StandIn
from support.waiting import eventually
from vitag_engines import failover, onnx_probe
from vitag_engines.agreement import stored_disagreement, work_out_answers
from vitag_engines.bundle import load_model, save_model
from vitag_engines.cuda.backend import GpuBackend
from vitag_engines.errors import EngineError, NoBackend
from vitag_engines.onnx_runner import CpuBackend
from vitag_engines.signature import SHAPES


@pytest.fixture
def cores_off(gpu, tmp_path, monkeypatch):
    """Child processes meet the abort. This one also reads that only four cores are on."""
    StandIn("cores_off", tmp_path).install(monkeypatch)
    (tmp_path / "online").write_text("0-3\n")
    (tmp_path / "present").write_text("0-7\n")
    monkeypatch.setattr(onnx_probe, "CPUS", tmp_path)
    onnx_probe.runtime_fault.cache_clear()
    yield
    onnx_probe.runtime_fault.cache_clear()


def test_the_shipped_answers_are_the_shipped_graphs_and_survive_saving(model, tmp_path):
    save_model(model, tmp_path)
    stored, fresh = load_model(tmp_path).answers, work_out_answers(model)
    assert stored.keys() == SHAPES.keys()
    for name, tensor in fresh.items():
        np.testing.assert_allclose(stored[name], tensor, rtol=1e-3, atol=1e-3, err_msg=name)


def test_a_model_from_before_the_stored_answers_gives_way_to_the_shipped_one(model, tmp_path):
    save_model(replace(model, graphs=dict.fromkeys(model.graphs, b"other inputs")), tmp_path)
    (tmp_path / "answers.npz").unlink()
    manifest = tmp_path / "model.json"
    manifest.write_text(manifest.read_text().replace('"version": 6', '"version": 4'))
    opened = load_model(tmp_path)
    assert opened.graphs == model.graphs and "vitag train --model" in opened.problem


def test_the_pole_warns_people_on_the_gpu_and_stops_if_that_fails(
    cores_off, gpu, broker, spy, start_pole, start_street, tmp_path
):
    engine = {"backend": "gpu", "precision": "fp16", "cache_dir": str(tmp_path / "cache")}
    pole = start_pole(broker.port, engine=engine)
    start_street(broker.port)
    eventually(lambda: spy.seen("alert/"))
    assert (pole.status["backend"], pole.reason("engine")) == ("gpu", "")
    assert "the GPU runs with no fallback: ONNX Runtime crashes" in pole.log
    assert ["build", ["FP16"]] not in gpu.calls

    gpu.set(fault="nan")
    assert pole.wait() == 1  # for systemd to start it again
    eventually(lambda: spy.status["state"] == "offline")
    assert "The CPU cannot take over" in spy.status["reasons"][0]


@pytest.mark.parametrize("fault", ["wrong_track_code", "wrong_cost", "wrong_next_state", "nan"])
def test_the_stored_answers_catch_a_wrong_gpu(gpu, model, tmp_path, fault):
    with closing(GpuBackend(model, "fp32", tmp_path)) as backend:
        assert stored_disagreement(backend, model) is None
        gpu.set(fault=fault)
        assert stored_disagreement(backend, model)


def test_with_no_backend_left_the_cause_and_the_remedy_are_named(cores_off, gpu, model, tmp_path):
    words = "only cores 0-3 of 0-7 are on.*nvpmodel"
    with pytest.raises(EngineError, match=words):
        CpuBackend(model)
    gpu.set(fault="wrong_cost")
    with pytest.raises(NoBackend, match=f"differs from the CPU's.*{words}"):
        failover.choose_backend(model, backend="gpu", precision="fp32", cache_dir=tmp_path)


def test_selftest_fails_the_cpu_and_passes_the_gpu(cores_off, tmp_path):
    (config := tmp_path / "pole.toml").write_text(
        'pole = "p"\ncamera.source = "mqtt"\nengine = { backend = "gpu", cache_dir = "cache" }\n[site]\n'
        "mount = { height_m = 3, pitch_deg = 17 }\n"
        "camera = { width = 1280, height = 720, fx = 500, fy = 500, cx = 640, cy = 360 }"
    )
    results = [line.split()[:2] for line in vitag("selftest", "--config", config).stdout.splitlines()]
    assert results[:4] == [["FAILED", "CPU"], ["ok", "GPU"], ["ok", "cache"], ["ok", "stored"]]
