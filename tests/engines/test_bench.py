"""The kernel's benchmark races the same sum. How fast is not for a test to say."""

import numpy as np
import pytest
import torch

from vitag_tools.lab.bench.kernel import Rival, race, time_whole_step


@pytest.mark.parametrize("rival", [Rival(np, np.asarray, lambda: None), Rival(torch, torch.from_numpy, lambda: None)])
def test_the_kernels_rivals_do_the_same_sum(gpu, rival):
    _, against = race([rival], count=1)  # which raises if they differ
    assert rival.library.__name__ in against.measure
    assert against.met is not None


def test_the_whole_step_is_timed_through_the_engines(gpu):
    assert time_whole_step(count=1).result.endswith("µs")
    assert gpu.count("execute") == 3 * gpu.count("launch") > 0
