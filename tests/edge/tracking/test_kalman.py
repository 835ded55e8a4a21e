"""The filter's hand-written algebra, against differences and textbook formulas."""

import numpy as np

from vitag_edge.site import Lens, Mount, Site
from vitag_edge.tracking.camera import pose_of, stereo_std_m
from vitag_edge.tracking.kalman import (
    STEREO_INFLATION,
    Gaussian,
    equivalent_measurement,
    innovate,
    predict_measurement,
    update,
)

POSE = pose_of(Site(Mount(3.4, 21.0), Lens(1280, 720, 528, 528, 640, 360)))
STATE = np.array([-2.0, 7.0, 1.0, 0.3, 1.6, 0.1])


def measurement_of(state):
    return predict_measurement(Gaussian(state[None], np.eye(6)[None]), POSE).mean[:, 0]


JACOBIAN = np.transpose(
    [(measurement_of(STATE + step) - measurement_of(STATE - step)) / 2e-5 for step in 1e-5 * np.eye(6)]
)


def test_a_small_innovation_gives_the_textbook_update():
    root = np.random.default_rng(0).normal(0, 0.1, (6, 6))
    prior, noise = root @ root.T, np.array([0.005, 0.006, 0.008])
    innovation = np.array([0.004, -0.003, 0.002, 0.1])
    before = Gaussian(STATE[None], prior[None])
    predicted, measured = predict_measurement(before, POSE), measurement_of(STATE) + innovation
    found = update(before, predicted, [0], innovate(predicted, [0], measured[None], noise[None]))

    noise_covariance = np.diag(np.append(noise, STEREO_INFLATION * stereo_std_m(measurement_of(STATE)[3])) ** 2)
    gain = prior @ JACOBIAN.T @ np.linalg.inv(JACOBIAN @ prior @ JACOBIAN.T + noise_covariance)
    np.testing.assert_allclose(found.mean[0], STATE + gain @ innovation, atol=1e-7)
    np.testing.assert_allclose(found.covariance[0], prior - gain @ JACOBIAN @ prior, atol=1e-7)


def test_the_equivalent_measurement_is_the_one_that_was_taken():
    # A measurement of (4, 10) with a variance of 3, against a prior at (0, 6) with a variance of 1.
    before = Gaussian(np.array([[0.0, 6, 0, 0, 1.7, 0]]), np.eye(6)[None])
    after = Gaussian(np.array([[1.0, 7, 0, 0, 1.7, 0]]), 0.75 * np.eye(6)[None])
    np.testing.assert_allclose(equivalent_measurement(before, after), [[4, 10]])
