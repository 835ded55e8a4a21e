"""The ONNX graph of the cost and its CUDA twin, against the Gaussian likelihood in float64."""

import math
import subprocess
from contextlib import closing

import numpy as np
import pytest
from scipy import integrate, stats

from vitag_edge.limits import MAX_PEOPLE, MAX_PHONES
from vitag_engines.agreement import fixed_inputs
from vitag_engines.cuda.backend import GpuBackend
from vitag_engines.cuda.device import Device, kernel_expected
from vitag_engines.cuda.kernel import compile_kernel, find_nvcc
from vitag_engines.signature import BHATTACHARYYA, PHONE_CODE, STD_FLOOR, TRACK_CODE, shape_of
from vitag_tools.lab.bench.kernel import resident_cost

SIZES = [(0, 0), (0, 5), (5, 0), (1, 1), (3, 7), (4, 64), (17, 43), (MAX_PEOPLE, 1), (1, MAX_PHONES), (130, 61)]


def distance(mean_a, std_a, mean_b, std_b):
    return -stats.norm.logpdf(mean_a - mean_b, scale=np.hypot(std_a, std_b)) - np.log(4 * np.pi * std_a * std_b) / 2


def reference(track_code, phone_code):
    track = TRACK_CODE.split(track_code.astype(float)[:, :, None])
    phone = PHONE_CODE.split(phone_code.astype(float)[:, None])
    track_std, phone_std = np.maximum(track["std"], STD_FLOOR), np.maximum(phone["std"], STD_FLOOR)
    residual = (phone["mean"] - track["mean"]) / np.hypot(track_std, phone_std)
    return np.concatenate([distance(track["mean"], track_std, phone["mean"], phone_std), residual])


def test_the_reference_is_the_overlap_of_the_two_densities_with_their_variances_halved():
    a, b = stats.norm(1, 0.5 / math.sqrt(2)), stats.norm(2.5, 2 / math.sqrt(2))
    overlap, _ = integrate.quad(lambda x: math.sqrt(a.pdf(x) * b.pdf(x)), -20, 20)
    assert distance(1, 0.5, 2.5, 2) == pytest.approx(-math.log(overlap))


def random_codes(sizes, low=-0.2, high=3):
    rng = np.random.default_rng(1)
    return {name: rng.uniform(low, high, shape_of(name, *sizes)).astype(np.float32) for name in BHATTACHARYYA.inputs}


@pytest.mark.parametrize("sizes", SIZES)
def test_the_graph_matches_the_reference(cpu, sizes):
    codes = random_codes(sizes)
    found = cpu.run(BHATTACHARYYA, codes, *sizes)["comparison"]
    np.testing.assert_allclose(found, reference(**codes), rtol=1e-4, atol=1e-5, equal_nan=False)


def test_the_kernel_matches_the_reference(gpu, model, tmp_path):
    with closing(GpuBackend(model, "fp32", tmp_path)) as backend:
        # Largest first, so that a later size would show anything left over from it.
        for sizes in [(MAX_PEOPLE, MAX_PHONES), *SIZES]:
            outputs = backend.step(fixed_inputs(*sizes))
            expected = reference(outputs.track_code, outputs.phone_code)
            np.testing.assert_allclose(backend.last_comparison(), expected, rtol=1e-4, atol=1e-5, equal_nan=False)


@pytest.mark.skipif(not kernel_expected(), reason="there is no NVIDIA GPU with PyCUDA here")
@pytest.mark.parametrize("span", [(-0.2, 3), (-0.02, 0.05), (-60, 60)], ids=["usual", "near-the-floor", "far"])
@pytest.mark.parametrize("sizes", [(MAX_PEOPLE, MAX_PHONES), *filter(all, SIZES)], ids=str)
def test_the_kernel_on_a_real_gpu_matches_the_reference_and_the_graph(cpu, sizes, span):
    codes = random_codes(sizes, *span)
    with resident_cost(Device(), **codes) as kernel:
        kernel.launch()
        found = kernel.download()
    for expected in (reference(**codes), cpu.run(BHATTACHARYYA, codes, *sizes)["comparison"]):
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5, equal_nan=False)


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
