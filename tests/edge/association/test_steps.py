"""Steps count, but are never needed."""

from collections import Counter
from dataclasses import replace

import msgspec
import pytest
from pytest import approx

from support.scenes import run
from vitag_edge.association.calibration import Learned
from vitag_edge.config import Config
from vitag_edge.pipeline import Pipeline
from vitag_engines.bundle import load_model
from vitag_engines.onnx_runner import CpuBackend
from vitag_tools.lab.scoring import figures, tally
from vitag_tools.lab.simulator import crowds
from vitag_tools.lab.simulator.boxes import YOLOX, Detector
from vitag_tools.lab.simulator.scenes import Sensors, draw_pole, simulate

HALF_A_STEP_S = 0.27


def outcome(sensors=None, **camera):
    """The figures over some scenes of groups with browser phones, and each pole's calibration at the end."""
    counts, calibrations = Counter(), []
    for seed in range(200, 205):
        pole = replace(draw_pole(seed), **{"detector": YOLOX, "latency_s": 0.1, "age_error_s": 0.0} | camera)
        scene = simulate("groups", seed, 80, pole, sensors or Sensors(no_ftm=1))
        published, pipeline = run(scene.messages)
        counts += tally(scene.truth, published)
        calibrations.append(pipeline.matcher.calibration)
    # The share of owners' time that is wrongly matched. Where few are matched, one error swings the precision.
    wrong = 100 * (counts["claimed"] - counts["right"]) / counts["holders"]
    return figures(counts) | {"wrong": wrong}, calibrations


@pytest.fixture(scope="module")
def usual():
    return outcome()


def test_steps_tell_companions_apart_and_the_pole_says_that_it_uses_them(usual):
    found, calibrations = usual
    assert found["precision"] > 96 and found["recall"] > 28
    assert [each.step_lag.steps for each in calibrations] == ["in use"] * 5
    assert [each.step_lag.lag_deg for each in calibrations] == approx([40] * 5, abs=30)


def test_boxes_that_show_no_steps_cost_recall_alone(usual):
    found, calibrations = outcome(detector=Detector(step_gain=0))
    assert found["wrong"] < usual[0]["wrong"] and found["recall"] < usual[0]["recall"] / 2
    assert "in use" not in [each.step_lag.steps for each in calibrations]


def test_friends_who_all_walk_in_step_cost_recall_alone(monkeypatch):
    monkeypatch.setattr(crowds, "IN_STEP_SHARE", 1.0)
    assert outcome()[0]["precision"] > 96


def test_an_age_that_is_wrong_by_half_a_step_is_found_out(usual):
    found, calibrations = outcome(age_error_s=HALF_A_STEP_S)
    assert found["precision"] > 96 and found["recall"] > 0.6 * usual[0]["recall"]
    assert sum(abs(each.step_lag.lag_deg) > 100 for each in calibrations) >= 4


@pytest.mark.parametrize(
    ("sensors", "kept"),
    [(Sensors(no_ftm=1, batch_s=1.0), 0.75), (Sensors(no_ftm=1, fps=5), 0.65), (Sensors(no_ftm=1, no_compass=1), 0.7)],
    ids=["batches of 1 s", "5 frames a second", "no compass"],
)
def test_poorer_sensors_cost_little(usual, sensors, kept):
    found, _ = outcome(sensors)
    assert found["wrong"] < 2 and found["recall"] > kept * usual[0]["recall"]


def test_the_lag_outlasts_a_restart(usual):
    before = usual[1][0]
    saved = msgspec.json.decode(msgspec.json.encode(before.learned), type=Learned)
    after = Pipeline(Config("sim", before.site), CpuBackend(load_model()), run_id="", learned=saved).matcher.calibration
    assert (after.step_lag.steps, after.step_lag.lag_deg) == ("in use", approx(before.step_lag.lag_deg, abs=15))
