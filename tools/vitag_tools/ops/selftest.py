"""The checks that only real hardware can pass. `vitag selftest` prints them, and the GPU tests assert them."""

from __future__ import annotations

import statistics
import time
from collections.abc import Iterator
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path
from typing import Literal, NamedTuple

from vitag_edge.config import Config, load_config
from vitag_edge.limits import MAX_PEOPLE, MAX_PHONES
from vitag_edge.mqtt.waiting import wait_until
from vitag_edge.site import Lens, Mount, Site
from vitag_edge.zed import ZedCamera
from vitag_edge.zed.health import MIN_FRAMES_PER_S
from vitag_engines.agreement import START_UP_SIZES, disagreement
from vitag_engines.bundle import Model
from vitag_engines.cuda.backend import GpuBackend
from vitag_engines.cuda.device import JETSON_RELEASE, gpu_expected
from vitag_engines.cuda.errors import describe
from vitag_engines.onnx_runner import CpuBackend
from vitag_tools.ops.connection import INSTALLED_CONFIG

SIZES = (*START_UP_SIZES, (0, 0), (MAX_PEOPLE - 1, MAX_PHONES - 1), (MAX_PEOPLE, MAX_PHONES))
CAMERA_FRAMES = 30


class Finding(NamedTuple):
    result: Literal["ok", "FAILED", "skipped"]
    check: str
    detail: str


def find_config(path: Path | None) -> Config:
    """The one given, else this pole's own, else the defaults for the hardware that is here."""
    if path or INSTALLED_CONFIG.parent.exists():
        return load_config(path or INSTALLED_CONFIG)
    config = Config(pole="unnamed", site=Site(Mount(height_m=3.0)))
    if not (JETSON_RELEASE.exists() or find_spec("pyzed")):
        config.camera.source = "mqtt"
    return config


def check_gpu(config: Config, model: Model) -> Iterator[Finding]:
    engine = config.engine
    if engine.backend == "cpu":
        yield Finding("skipped", "GPU", 'engine.backend is "cpu"')
        return
    if engine.backend == "auto" and not gpu_expected():
        yield Finding("skipped", "GPU", "this is no Jetson, and has no NVIDIA GPU with TensorRT")
        return
    try:
        with closing(GpuBackend(model, engine.precision, config.cache_path)) as gpu:
            yield Finding("ok", "GPU", f"{gpu.device}, {engine.precision}")
            yield Finding("FAILED" if gpu.cache.problem else "ok", "cache", gpu.cache.problem or str(gpu.cache.folder))
            cpu = CpuBackend(model)
            for people, phones in SIZES:
                fault = disagreement(gpu, cpu, engine.precision, people, phones)
                check = f"{people} people by {phones} phones"
                yield Finding("FAILED" if fault else "ok", check, fault or "agrees with the CPU")
    except Exception as error:
        yield Finding("FAILED", "GPU", describe(error))


def check_camera(config: Config, patience_s: float) -> Iterator[Finding]:
    if config.camera.source != "zed":
        yield Finding("skipped", "camera", "no ZED is configured")
        return
    optics: list[tuple[Lens, float]] = []
    frames: list[tuple[float, float]] = []  # captured, and received
    camera = ZedCamera(
        config.camera,
        lambda _, captured_s: frames.append((captured_s, time.monotonic())),
        lambda lens, pitch_deg: optics.append((lens, pitch_deg)),
    )
    camera.start()
    try:
        wait_until(lambda: len(frames) >= CAMERA_FRAMES or camera.failure is not None, patience_s)
        problem = camera.problem
    finally:
        camera.stop()
    if problem or len(frames) < CAMERA_FRAMES:
        yield Finding("FAILED", "camera", problem or f"only {len(frames)} frames in {patience_s:g} s")
        return
    lens, pitch_deg = optics[-1]
    yield Finding("ok", "lens", f"{lens.width:g} by {lens.height:g}, fx {lens.fx:.1f}, fy {lens.fy:.1f}")
    yield Finding("ok", "pitch", f"{pitch_deg:.1f}°, positive downward; compare it with the mount")
    rate = (len(frames) - 1) / (frames[-1][0] - frames[0][0])
    latency_s = statistics.median(received_s - captured_s for captured_s, received_s in frames)
    detail = f"{rate:.1f} a second, {1000 * latency_s:.0f} ms after capture"
    yield Finding("ok" if rate >= MIN_FRAMES_PER_S else "FAILED", "frames", detail)
