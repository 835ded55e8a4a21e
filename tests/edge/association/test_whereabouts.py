"""The X-Translator's phone-to-camera path, against where the simulator says that each phone was."""

import numpy as np
import pytest
from scipy import special, stats

from vitag_edge.association.translation import translate
from vitag_edge.association.whereabouts import FREEDOM, WHEREABOUTS_CLUES, seen_whereabouts, whereabouts_clues
from vitag_engines.bundle import load_model
from vitag_engines.onnx_runner import CpuBackend
from vitag_engines.signature import GUESSES, WHEREABOUTS
from vitag_tools.lab.simulator.scenes import simulate
from vitag_tools.lab.training.examples import sense


@pytest.fixture(scope="module")
def crowd():
    scene, backend = simulate("crowd", 2, 40), CpuBackend(load_model())
    site, windows = scene.site, sense(scene).windows[20::10]
    return scene, [(each, translate(backend, each, site.ftm_offset_m, site.mount.heading_deg)) for each in windows]


def guesses(translation):
    """Log chances [GUESSES, M], and means and spreads [WHEREABOUTS, GUESSES, M]."""
    rows = translation.comparison.whereabouts[:-2].reshape(1 + 2 * len(WHEREABOUTS), GUESSES, len(translation.compass))
    return rows[0], *np.split(rows[1:], 2)


def test_a_trail_tells_how_fast_its_phone_nears_the_pole_better_than_its_ranges_do(crowd):
    scene, translated = crowd
    misses = []
    for window, translation in translated:
        log_chance, mean, _ = guesses(translation)
        guessed = (np.exp(log_chance) * mean[WHEREABOUTS.index("outward_m_s")]).sum(axis=0)
        for phone, device in enumerate(window.devices):
            frames = [f for f in scene.truth["frames"] if abs(f["arrived"] - window.at_s) < 0.5]
            path = [(f["arrived"], np.hypot(*f["positions"][device])) for f in frames if device in f["positions"]]
            ranges_m = window.streams.trail_range_m[phone, :4]
            if len(path) > 5 and path[0][1] < 18 and np.isfinite(ranges_m).all():
                true = np.polyfit(*np.transpose(path), 1)[0]
                misses.append([guessed[phone] - true, np.polyfit([0, -1, -2, -3], ranges_m, 1)[0] - true])
    assert len(misses) > 100
    ours, by_slope = np.abs(misses).mean(axis=0)
    assert ours < 0.7 * by_slope


def test_the_fit_is_the_density_of_a_mixture_of_student_distributions(crowd):
    window, translation = max(crowd[1], key=lambda each: each[1].comparison.cost.size)
    log_chance, mean, spread = guesses(translation)
    np.testing.assert_allclose(np.exp(log_chance).sum(axis=0), 1, atol=1e-5)
    each = stats.t.logpdf(seen_whereabouts(window)[:, None, :, None], FREEDOM, mean[:, :, None], spread[:, :, None])
    expected = special.logsumexp(log_chance[:, None] + (each - stats.t.logpdf(0, FREEDOM)).sum(axis=0), axis=0)
    clues = whereabouts_clues(window, window.velocity, translation.compass, translation.comparison.whereabouts)
    np.testing.assert_allclose(clues[..., WHEREABOUTS_CLUES.index("where_fit")], np.arcsinh(expected / 2), atol=1e-4)
