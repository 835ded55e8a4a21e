"""The extended Kalman filter of each track.

Stereo alone is noisy far off, and wrong behind someone else. The image rows of a person's head and feet are far
steadier, but give a distance only once their stature and the level of the ground are known. So the state holds those
too: (x, y, vx, vy, stature s, ground level g). Velocity is nearly constant, and s and g are random walks:

    x' = F x        P' = F P Fᵀ + Q        Q = q [[dt³/3, dt²/2], [dt²/2, dt]] along each axis

For a camera at height h and pitch θ, the point at the share a of a stature lies b below it, at the depth d:

    b = h - g - a s        d = y cos θ + b sin θ

    bearing = x / d,  depth = d                 at a = ½
    head, feet = (b cos θ - y sin θ) / d        at a = 1 and a = 0

These four components are applied one by one. Each has Student noise of scale² R and n degrees of freedom, so an
outlier gets a weight w below 1:

    e = z - h(x)        S = H P Hᵀ + R        NIS = e² / S        w = min(1, (n + 2) / (n + NIS))
    x += w P Hᵀ e / S        P -= w P Hᵀ H P / S
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from vitag_edge.tracking.camera import (
    BEARING,
    COMPONENTS,
    DEPTH,
    DEPTH_RANGE_M,
    USUAL_STATURE_M,
    CameraPose,
    stereo_std_m,
)
from vitag_engines.signature import Floats

STATES = 6
X, Y, VX, VY, STATURE, GROUND = range(STATES)  # in metres and seconds
POSITION, VELOCITY = slice(X, Y + 1), slice(VX, VY + 1)

INITIAL_STDS = np.array([5, 5, 0.9, 0.9, 0.14, 0.13])  # of the position so wide that the first measurement decides it
UNEVENNESS_M2_M = 6e-4  # by which the ground's level wanders, for each metre walked
POSTURE_M2_S = 1e-4  # and a person's stature, for each second
DEGREES_OF_FREEDOM = 5.0
STEREO_INFLATION = 1.25  # its errors last from frame to frame, so each counts for less
LEAST_GAIN = 0.02  # an update that was all but ignored says too little of its measurement to be inverted

_STATURE_SHARE = np.array([0.5, 1.0, 0.0, 0.5])[:, None]  # a, of each component
_IS_ROW = np.array([0.0, 1.0, 1.0, 0.0])[:, None]  # of the image
_LATER = [slice(component + 1, COMPONENTS) for component in range(COMPONENTS)]
# F = I + dt * _RATES, and these are the three terms of Q.
_POSITIONS, _VELOCITIES = np.diag([1.0, 1, 0, 0, 0, 0]), np.diag([0.0, 0, 1, 1, 0, 0])
_IDENTITY, _RATES = np.eye(STATES), _POSITIONS @ np.eye(STATES, k=VX - X)
_CROSS_TERMS = _RATES + _RATES.T


class Gaussian(NamedTuple):
    """The states of K tracks."""

    mean: Floats
    covariance: Floats

    def of(self, rows: np.ndarray) -> Gaussian:
        return Gaussian(self.mean.take(rows, 0), self.covariance.take(rows, 0))


class MeasurementPrediction(NamedTuple):
    """Tracks are the last axis, which makes small sums quick."""

    mean: Floats  # [COMPONENTS, K]
    covariance: Floats  # [COMPONENTS, COMPONENTS, K]: H P Hᵀ
    cross_covariance: Floats  # [COMPONENTS, STATES, K]: H P


class Innovations(NamedTuple):
    """Of each component [COMPONENTS, K], given those before it."""

    value: Floats  # e
    precision: Floats  # w / S
    nis: Floats
    log_variance_ratio: Floats  # log(S / R)
    covariance: Floats  # [COMPONENTS, COMPONENTS, K]: with itself and with each later one

    def of(self, index: np.ndarray) -> Innovations:
        return Innovations._make([each.take(index, -1) for each in self])


def initiate(positions: Floats) -> Gaussian:
    """The states of people who are about to be measured for the first time, near these positions."""
    mean = np.zeros((len(positions), STATES))
    mean[:, POSITION], mean[:, STATURE] = positions, USUAL_STATURE_M
    return Gaussian(mean, np.tile(np.diag(INITIAL_STDS**2), (len(positions), 1, 1)))


def predict(prior: Gaussian, dt: float, process_noise_m2_s3: Floats) -> Gaussian:
    """Process noise is q, the spectral density of each track's acceleration. F P Fᵀ is one product, with F ⊗ F."""
    transition = _IDENTITY + dt * _RATES
    noise = process_noise_m2_s3[:, None, None] * (dt**3 / 3 * _POSITIONS + dt * _VELOCITIES + dt**2 / 2 * _CROSS_TERMS)
    noise[:, STATURE, STATURE] = POSTURE_M2_S * dt
    noise[:, GROUND, GROUND] = UNEVENNESS_M2_M * dt * np.hypot(prior.mean[:, VX], prior.mean[:, VY])
    kronecker = (transition.T[:, None, :, None] * transition.T[:, None]).reshape(STATES**2, STATES**2)
    covariance = prior.covariance.reshape(-1, STATES**2) @ kronecker
    return Gaussian(prior.mean @ transition.T, covariance.reshape(-1, STATES, STATES) + noise)


def predict_measurement(prior: Gaussian, pose: CameraPose) -> MeasurementPrediction:
    _, height_m, sin, cos = pose
    x, y, _, _, stature_m, ground_m = prior.mean.T
    below_m = (height_m - ground_m) - _STATURE_SHARE * stature_m
    depth_m = np.maximum(y * cos + below_m * sin, DEPTH_RANGE_M[0])
    mean = (below_m * cos - y * sin) / depth_m
    mean[BEARING] = x / depth_m[BEARING]
    jacobian = np.zeros((STATES, COMPONENTS, len(x)))
    jacobian[X, BEARING] = 1 / depth_m[BEARING]
    jacobian[Y] = (mean * -cos - sin * _IS_ROW) / depth_m
    jacobian[GROUND] = (mean * sin - cos * _IS_ROW) / depth_m
    mean[DEPTH], jacobian[Y, DEPTH], jacobian[GROUND, DEPTH] = depth_m[DEPTH], cos, -sin
    jacobian[STATURE] = jacobian[GROUND] * _STATURE_SHARE
    cross_covariance = np.ascontiguousarray(jacobian.T) @ prior.covariance
    covariance = cross_covariance @ np.ascontiguousarray(jacobian.transpose(2, 0, 1))
    return MeasurementPrediction(mean, covariance.transpose(1, 2, 0), cross_covariance.transpose(1, 2, 0))


def innovate(predicted: MeasurementPrediction, tracks: np.ndarray, measured: Floats, std: Floats) -> Innovations:
    """Of each measurement [K, COMPONENTS] against one of the tracks. NaN is missing. `std` is of the three angles.

    The components come the most reliable first, so that a false one is outvoted.
    """
    mean, covariance = predicted.mean.take(tracks, 1), predicted.covariance.take(tracks, 2)
    known = np.isfinite(measured.T)
    values = np.where(known, measured.T, 0) - mean
    noise = np.concatenate([std.T, STEREO_INFLATION * stereo_std_m(mean[DEPTH:])]) ** 2
    variances, precisions, nis = np.empty((3, *values.shape))
    for component, later in enumerate(_LATER):
        value, cross = values[component], covariance[component]
        value *= known[component]
        variance = np.add(cross[component], noise[component], out=variances[component])
        np.divide(value * value, variance, out=nis[component])
        weight = np.minimum((DEGREES_OF_FREEDOM + 2) / (DEGREES_OF_FREEDOM + nis[component]), known[component])
        precision = np.divide(weight, variance, out=precisions[component])
        if component < DEPTH:
            gains = cross[later] * precision
            values[later] -= gains * value
            covariance[later, later] -= gains[:, None] * cross[later]
    return Innovations(values, precisions, nis, np.log(variances / noise) * known, covariance)


def negative_log_likelihood(innovations: Innovations) -> Floats:
    """½ Σ (n + 1) log(1 + NIS / n) + log(S / R), which is 0 for someone exactly known and found just there."""
    student = (DEGREES_OF_FREEDOM + 1) * np.log1p(innovations.nis / DEGREES_OF_FREEDOM)
    return (student + innovations.log_variance_ratio).sum(axis=0) / 2


def update(prior: Gaussian, predicted: MeasurementPrediction, tracks: np.ndarray, innovations: Innovations) -> Gaussian:
    """`prior` and `innovations` are of these tracks alone."""
    cross, precision = predicted.cross_covariance.take(tracks, 2), innovations.precision[:, None]
    onward = innovations.covariance * precision  # each component's gain on the later ones
    for component, later in enumerate(_LATER[:DEPTH]):
        cross[later] -= onward[component, later, None] * cross[component]
    gains = cross * precision
    mean = prior.mean + (gains * innovations.value[:, None]).sum(axis=0).T
    covariance = prior.covariance - np.ascontiguousarray(gains.T) @ np.ascontiguousarray(cross.transpose(2, 0, 1))
    return Gaussian(mean, covariance)


def equivalent_measurement(prior: Gaussian, posterior: Gaussian) -> Floats:
    """[K, 2]: the one measurement of a position that would have made this update.

    Along each axis the gain was k = 1 - P⁺ / P, so z = x + (x⁺ - x) / k.
    """
    before, after = (each.covariance.diagonal(axis1=1, axis2=2)[:, POSITION] for each in (prior, posterior))
    gain = np.maximum(1 - after / before, LEAST_GAIN)
    return prior.mean[:, POSITION] + (posterior.mean - prior.mean)[:, POSITION] / gain
