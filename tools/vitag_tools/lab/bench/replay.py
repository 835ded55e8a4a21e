"""`vitag replay` of a crowd, timed from outside so that start-up counts."""

from __future__ import annotations

import os
import statistics
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Iterator
from pathlib import Path

from vitag_tools.lab.bench.table import Row
from vitag_tools.lab.simulator.scenes import simulate

SEED, RUNS = 1, 3
TARGET_SPEED = 30


def measure(duration_s: float) -> Iterator[Row]:
    scene_s = 4 * duration_s  # by default, the usual length of a scene
    scene = simulate("crowd", SEED, scene_s)
    with tempfile.TemporaryDirectory() as folder:
        recording = scene.save(Path(folder), "crowd")
        command = [sys.executable, "-m", "vitag_tools", "replay", str(recording), "--out", f"{folder}/out.jsonl"]
        before = os.times()
        runs_s = timeit.repeat(lambda: subprocess.run(command, check=True, capture_output=True), number=1, repeat=RUNS)
        cpu_s = (sum(os.times()[2:4]) - sum(before[2:4])) / RUNS  # of the children
    took_s = statistics.median(runs_s)
    people, phones = (statistics.mean(len(f[key]) for f in scene.truth["frames"]) for key in ("owners", "positions"))
    yield Row(
        f"`vitag replay` of a {scene_s:g} s crowd, on average {people:.0f} people by {phones:.0f} phones",
        f"{scene_s / took_s:.0f} times real time: {took_s:.1f} s, with {cpu_s:.1f} s of CPU",
        f"{TARGET_SPEED} times",
        scene_s >= TARGET_SPEED * took_s,
    )
