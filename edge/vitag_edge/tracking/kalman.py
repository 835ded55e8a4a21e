"""The extended Kalman filter behind each person.

Stereo alone is noisy far off, and wrong behind someone else. The rows of a person's head and feet are far steadier,
but give a distance only once their stature and the level of the ground are known. So the filter learns those too.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from vitag_edge.tracking.camera import BEARING, DEPTH, DEPTH_RANGE_M, USUAL_STATURE_M, CameraPose, stereo_std_m
from vitag_engines.signature import Floats

X, Y, VX, VY, STATURE, GROUND = range(6)  # a state, in metres and seconds
POSITION, VELOCITY = slice(X, Y + 1), slice(VX, VY + 1)
FIRST_STDS = np.array([5, 5, 0.9, 0.9, 0.14, 0.13])

UNEVENNESS_M2_M = 6e-4  # by which the ground's level wanders, for each metre walked
POSTURE_M2_S = 1e-4  # and a person's stature, for each second
FREEDOM = 5.0  # of each reading's Student distribution
STEREO_INFLATION = 1.25  # its errors last from frame to frame, so each counts for less

_READ_AT = np.array([0.5, 1.0, 0.0, 0.5])  # the share of the stature at which each reading is taken
_POSITION, _SPEED = np.diag([1.0, 1, 0, 0, 0, 0]), np.diag([0.0, 0, 1, 1, 0, 0])
_IDENTITY, _DRIFT = np.eye(6), _POSITION @ np.eye(6, k=2)
_CROSS = _DRIFT + _DRIFT.T


class Gaussian(NamedTuple):
    """A Gaussian for each of several people."""

    mean: Floats
    covariance: Floats

    def of(self, rows: np.ndarray) -> Gaussian:
        return Gaussian(self.mean[rows], self.covariance[rows])


class Update(NamedTuple):
    """What follows if each of K measurements is of the person whom it was set against."""

    gaussian: Gaussian
    cost: Floats  # a negative log-likelihood, which is 0 for someone exactly known and found just there
    innovation: Floats  # how far the readings were from the prediction, in standard deviations


def initiate(places: Floats) -> Gaussian:
    """The states of people who are about to be seen for the first time, near these places."""
    mean = np.zeros((len(places), 6))
    mean[:, POSITION], mean[:, STATURE] = places, USUAL_STATURE_M
    return Gaussian(mean, np.tile(np.diag(FIRST_STDS**2), (len(places), 1, 1)))


def predict(gaussian: Gaussian, dt: float, process_noise_m2_s3: Floats) -> Gaussian:
    """Process noise is the spectral density of each person's acceleration."""
    motion = _IDENTITY + dt * _DRIFT
    noise = process_noise_m2_s3[:, None, None] * (dt**3 / 3 * _POSITION + dt * _SPEED + dt**2 / 2 * _CROSS)
    noise[:, STATURE, STATURE] = POSTURE_M2_S * dt
    noise[:, GROUND, GROUND] = UNEVENNESS_M2_M * dt * np.hypot(gaussian.mean[:, VX], gaussian.mean[:, VY])
    return Gaussian(gaussian.mean @ motion.T, motion @ gaussian.covariance @ motion.T + noise)


def predict_measurement(gaussian: Gaussian, pose: CameraPose) -> Gaussian:
    """The four readings that each person should give, and then their state, as one Gaussian."""
    _, height_m, sin, cos = pose
    x, y, _, _, stature_m, ground_m = gaussian.mean.T[:, :, None]
    below_m = height_m - ground_m - _READ_AT * stature_m
    depth_m = np.maximum(y * cos + below_m * sin, DEPTH_RANGE_M[0])
    readings = (below_m * cos - y * sin) / depth_m
    readings[:, BEARING] = x[:, 0] / depth_m[:, BEARING]

    jacobian = np.zeros((len(x), 4 + 6, 6))
    jacobian[:, BEARING, X] = 1 / depth_m[:, BEARING]
    jacobian[:, :4, Y] = -(readings * cos + [0, sin, sin, 0]) / depth_m
    jacobian[:, :4, GROUND] = (readings * sin - [0, cos, cos, 0]) / depth_m
    readings[:, DEPTH], jacobian[:, DEPTH, Y], jacobian[:, DEPTH, GROUND] = depth_m[:, DEPTH], cos, -sin
    jacobian[:, :4, STATURE] = jacobian[:, :4, GROUND] * _READ_AT
    jacobian[:, 4:] = _IDENTITY
    return Gaussian(np.hstack([readings, gaussian.mean]), jacobian @ gaussian.covariance @ jacobian.transpose(0, 2, 1))


def update(expected: Gaussian, readings: Floats, noise: Floats) -> Update:
    """The readings are taken one by one, the most reliable first, so that a false one is outvoted. NaN is missing."""
    mean, covariance = expected
    known = np.isfinite(readings)
    readings = np.where(known, readings, 0)
    own = np.column_stack([noise, STEREO_INFLATION * stereo_std_m(mean[:, DEPTH])]) ** 2
    variances, nis = np.empty((2, *readings.shape))
    for reading in range(4):
        shared = covariance[:, reading]
        variances[:, reading] = variance = shared[:, reading] + own[:, reading]
        miss = (readings[:, reading] - mean[:, reading]) * known[:, reading]
        nis[:, reading] = miss * miss / variance
        trust = np.minimum((FREEDOM + 2) / (FREEDOM + nis[:, reading]), known[:, reading])
        gain = shared * (trust / variance)[:, None]
        mean, covariance = mean + gain * miss[:, None], covariance - gain[:, :, None] * shared[:, None]
    costs = (FREEDOM + 1) * np.log1p(nis / FREEDOM) + np.log(variances / own) * known
    gaussian = Gaussian(mean[:, 4:], covariance[:, 4:, 4:])
    return Update(gaussian, costs.sum(axis=1) / 2, np.sqrt(nis.sum(axis=1) / 2))


def equivalent_measurement(before: Gaussian, after: Gaussian) -> Floats:
    """[K, 3]: the x, y and spread of the one measurement of a place that would have led from `before` to `after`."""
    variance = after.covariance[:, [X, Y], [X, Y]]
    gain = np.maximum(1 - variance / before.covariance[:, [X, Y], [X, Y]], 0.02)
    place = before.mean[:, POSITION] + (after.mean[:, POSITION] - before.mean[:, POSITION]) / gain
    return np.column_stack([place, np.sqrt(variance[:, Y] / gain[:, Y])])
