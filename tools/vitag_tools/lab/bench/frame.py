"""A whole frame in the core: the frame itself, encoding what it publishes, and the phones' messages since the last."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import msgspec
import numpy as np

from vitag_edge.config import Config
from vitag_edge.pipeline import Pipeline
from vitag_engines.bundle import load_model
from vitag_engines.onnx_runner import CpuBackend
from vitag_tools.lab.bench.load import POLE, SITE, full_load
from vitag_tools.lab.bench.table import Row

TARGETS_MS = {(16, 12): 10, (64, 64): 50, (160, 120): None}
WARM_UP_FRAMES = 20  # until the windows are full


class Timing(NamedTuple):
    p99_ms: float  # elapsed. The rest are processor time, which other programs disturb less.
    cpu_p99_ms: float
    cpu_median_ms: float
    stages_ms: dict[str, float]  # means


def time_frames(people: int, phones: int, duration_s: float) -> Timing:
    spent_s: Counter[str] = Counter()

    @contextmanager
    def stage(name: str) -> Iterator[None]:
        began_s = time.process_time()
        yield
        spent_s.update({name: time.process_time() - began_s})

    messages = full_load(people, phones, duration_s + WARM_UP_FRAMES / 10)
    pipeline = Pipeline(Config(POLE, SITE), CpuBackend(load_model()), run_id="bench", stage=stage)
    frames_s, waiting = [], []
    for message in messages:
        if not message.topic.endswith("/tracks"):
            waiting.append(message)
            continue
        began_s, cpu_began_s = time.perf_counter(), time.process_time()
        with stage("phones"):
            for arrived_s, topic, payload in waiting:
                pipeline.receive(topic, payload, arrived_s)
        arrived_s, topic, payload = message
        for outgoing in pipeline.receive(topic, payload, arrived_s) + pipeline.tick(arrived_s):
            msgspec.json.encode(outgoing.payload)
        frames_s.append((time.perf_counter() - began_s, time.process_time() - cpu_began_s))
        waiting.clear()
        if len(frames_s) == WARM_UP_FRAMES:
            spent_s.clear()

    # A core that refused the load would look fast.
    matched = pipeline.latest.log_odds.shape if pipeline.latest else (0, 0)
    if pipeline.dropped or matched[0] < people or matched[1] < phones:
        raise RuntimeError(f"the core compared {matched}, not {people, phones}, and dropped {dict(pipeline.dropped)}")
    frames_ms, cpu_ms = 1000 * np.transpose(frames_s[WARM_UP_FRAMES:])
    stages_ms = {name: 1000 * total_s / len(frames_ms) for name, total_s in spent_s.items()}
    return Timing(np.percentile(frames_ms, 99), np.percentile(cpu_ms, 99), np.median(cpu_ms), stages_ms)


def measure(duration_s: float) -> Iterator[Row]:
    timings = {}
    for (people, phones), target_ms in TARGETS_MS.items():
        timings[people * phones] = timing = time_frames(people, phones, duration_s)
        name = f"Whole frame, {people} people by {phones} phones"
        result = (
            f"p99 {timing.p99_ms:.1f} ms; of CPU, p99 {timing.cpu_p99_ms:.1f} and median {timing.cpu_median_ms:.1f}"
        )
        yield Row(name, result, f"p99 {target_ms} ms", timing.p99_ms <= target_ms) if target_ms else Row(name, result)
        yield Row(
            "… mean of each stage, ms of CPU", ", ".join(f"{name} {ms:.1f}" for name, ms in timing.stages_ms.items())
        )
    *_, fewer, more = timings
    growth = timings[more].cpu_median_ms / timings[fewer].cpu_median_ms
    target = f"{more / fewer:.1f} times, as the pairs"
    yield Row("Growth of the median between the last two", f"{growth:.1f} times", target, growth <= more / fewer)
