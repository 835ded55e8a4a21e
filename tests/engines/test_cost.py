"""NumPy's cost and the CUDA kernel's, against the definition in float64."""

import math
import subprocess
from contextlib import closing

import numpy as np
import pytest
from scipy import integrate, stats
from vitag_engines.cost import bhattacharyya

from vitag_edge.limits import MAX_PEOPLE, MAX_PHONES
from vitag_engines.agreement import fixed_inputs
from vitag_engines.cuda.backend import GpuBackend
from vitag_engines.cuda.kernel import compile_kernel, find_nvcc
from vitag_engines.signature import CHANNELS, SPREAD_FLOOR, WINDOW_FRAMES, Observed

C = len(CHANNELS)
SIZES = [(0, 0), (0, 5), (5, 0), (1, 1), (3, 7), (4, 64), (17, 43), (MAX_PEOPLE, 1), (1, MAX_PHONES), (130, 61)]


def distance(mean_a, spread_a, mean_b, spread_b):
    a, b = np.maximum(spread_a, SPREAD_FLOOR) ** 2, np.maximum(spread_b, SPREAD_FLOOR) ** 2
    return np.log((a / b + b / a + 2) / 4) / 4 + (mean_a - mean_b) ** 2 / (a + b) / 4


def reference(prediction, seen, phones):
    prediction = prediction.astype(np.float64)[:, :, None]
    mean, spread = (each.astype(np.float64)[:, None] for each in phones[:2])
    both = seen[:, :, None, None] & phones.valid[:, None]
    terms = distance(prediction[..., :C], prediction[..., C:], mean, spread)
    return np.where(both, terms, 0).sum(0) / np.maximum(both.sum(0), 1)


def test_the_reference_is_the_overlap_of_the_two_densities():
    overlap, _ = integrate.quad(lambda x: math.sqrt(stats.norm.pdf(x, 1, 0.5) * stats.norm.pdf(x, 2.5, 2)), -20, 20)
    assert distance(1, 0.5, 2.5, 2) == pytest.approx(-math.log(overlap))


@pytest.mark.parametrize(("people", "phones"), SIZES)
def test_numpy_matches_the_reference(people, phones):
    _, _, seen, observed = fixed_inputs(people, phones)
    prediction = np.random.default_rng(1).uniform(-0.2, 3, (WINDOW_FRAMES, people, 2 * C)).astype(np.float32)
    prediction[~seen] = np.nan
    found = bhattacharyya(prediction, seen, observed)
    assert found.shape == (people, phones, C)
    np.testing.assert_allclose(found, reference(prediction, seen, observed), rtol=1e-4, atol=1e-5, equal_nan=False)


def test_a_phone_that_reports_the_prediction_costs_nothing_even_far_away():
    prediction = np.full((WINDOW_FRAMES, 1, 2 * C), SPREAD_FLOOR, np.float32)
    prediction[..., :C] = 90.0
    phones = Observed(prediction[..., :C], prediction[..., C:], np.ones((WINDOW_FRAMES, 1, C), bool))
    cost = bhattacharyya(prediction, np.ones((WINDOW_FRAMES, 1), bool), phones)
    assert ((cost >= 0) & (cost < 1e-5)).all()


def test_the_kernel_matches_the_reference(gpu, model, tmp_path):
    with closing(GpuBackend(model, "fp32", tmp_path)) as backend:
        # Largest first, so that a later size would show anything left over from it.
        for people, phones in [(MAX_PEOPLE, MAX_PHONES), *SIZES]:
            inputs = fixed_inputs(people, phones)
            prediction, _, cost = inputs.through(backend)
            assert cost.shape == (people, phones, C)
            expected = reference(prediction, inputs.seen, inputs.phones)
            np.testing.assert_allclose(cost, expected, rtol=1e-4, atol=1e-5, equal_nan=False)


def nvcc_knows(architecture):
    return architecture in subprocess.check_output([find_nvcc(), "--list-gpu-code"], text=True).split()


@pytest.mark.skipif(not find_nvcc(), reason="there is no nvcc here to build the kernel with")
@pytest.mark.parametrize("architecture", ["sm_87", "sm_110"], ids=["Orin", "Thor"])
def test_nvcc_builds_the_kernel(architecture):
    if not nvcc_knows(architecture):
        pytest.skip(f"this nvcc is too old for {architecture}")
    cubin = compile_kernel(architecture)
    assert cubin.startswith(b"\x7fELF")
    assert b".text.bhattacharyya\0" in cubin
    assert architecture.encode() in cubin
