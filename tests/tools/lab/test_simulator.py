import numpy as np
import pytest
from pytest import approx

from support.scenes import SHARED, needs_shared, run
from vitag_tools.lab.simulator.ranging import range_errors_m
from vitag_tools.lab.simulator.scenes import KINDS, simulate


@pytest.mark.parametrize("kind", KINDS)
def test_a_seed_gives_one_scene_and_the_pole_accepts_it(kind):
    scene = simulate(kind, 3, 20)
    assert scene == simulate(kind, 3, 20) != simulate(kind, 4, 20)
    assert run(scene.messages)[1].dropped.total() < 0.005 * len(scene.messages)


@needs_shared
def test_ranging_errors_are_like_real_ones():
    real = np.loadtxt(SHARED / "data/ftm-errors/errors.csv", skiprows=1)
    rng, t = np.random.default_rng(0), np.arange(300) / 3
    made = np.concatenate([range_errors_m(rng, t, 1.2 * t, roughness=1) for _ in range(50)])
    percentiles = [5, 25, 50, 75, 95]
    assert np.percentile(made, percentiles) == approx(np.percentile(real, percentiles), abs=0.3)
    for lag in (1, 3, 10):
        assert np.corrcoef(made[lag:], made[:-lag])[0, 1] == approx(
            np.corrcoef(real[lag:], real[:-lag])[0, 1], abs=0.15
        )
