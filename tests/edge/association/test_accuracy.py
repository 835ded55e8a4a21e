"""The default matcher must not fall below its recorded figures. When it improves, raise them."""

import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from support.daemon import vitag
from support.scenes import SHARED, edited, needs_shared, run
from vitag_tools.lab.evaluation.matcher import answers_in
from vitag_tools.lab.evaluation.measures import count_waits
from vitag_tools.lab.scoring import figures, tally
from vitag_tools.lab.simulator.scenes import simulate
from vitag_tools.replay.labels import load_labelled

RECORDED = json.loads((Path(__file__).parent / "accuracy.json").read_text())
# Rounding differs between processors and NumPy versions, and can tip a frame or an alert either way.
SLACK = {"precision": 0.3, "recall": 0.5, "warned": 2.5, "in_time": 2.5, "wrong_alerts": 1, "waits_held": 2.5}
BENCHMARK = SHARED / "bench"


def check(found, recorded):
    for figure, value in recorded.items():
        worse_by = found[figure] - value if figure == "wrong_alerts" else value - found[figure]
        assert worse_by <= SLACK[figure], f"{figure}: {found} against {recorded}"


def simulated_figures(name):
    kind, *without_ftm = name.split(" without ")
    counts = Counter()
    for seed in range(100, 103):
        scene = simulate(kind, seed, 90 if kind == "crossing" else 50)
        messages = edited(scene.messages, "/ftm/", lambda *_: False) if without_ftm else scene.messages
        published = run(messages)[0]
        counts += tally(scene.truth, published) + count_waits(scene.truth, answers_in(scene.truth, published))
    return figures(counts) | {"waits_held": 100 * counts["wait_frames_right"] / max(counts["wait_frames"], 1)}


@pytest.mark.parametrize("name", RECORDED["simulated"])
def test_simulated_scenes(name):
    check(simulated_figures(name), RECORDED["simulated"][name])


@needs_shared
@pytest.mark.parametrize(
    ("folder", "kind"), [(folder, kind) for folder in ("city", "scenes") for kind in RECORDED[folder]]
)
def test_the_benchmark_by_its_own_scorer(folder, kind, tmp_path):
    recordings = list((BENCHMARK / folder).glob(f"{kind}-*.mcap"))
    for recording in recordings:
        labels = recording.with_suffix(".truth.json.gz")
        (tmp_path / labels.name).symlink_to(labels)
        assert vitag("replay", recording, "--out", tmp_path / f"{recording.stem}.jsonl").returncode == 0
    scored = subprocess.check_output([sys.executable, BENCHMARK / "score.py", tmp_path, tmp_path, "--json"])
    theirs = json.loads(scored)[kind]
    check(theirs, RECORDED[folder][kind])

    if kind in ("uncalibrated", "rush"):  # the smallest kinds are enough to show that our scorer agrees with theirs
        scenes = map(load_labelled, recordings)
        ours = figures(sum((tally(scene.truth, run(scene.messages)[0]) for scene in scenes), Counter()))
        assert ours.items() <= theirs.items()
