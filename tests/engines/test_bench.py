"""`vitag bench` runs and reports on every target. How fast is not for a test to say."""

import numpy as np
import pytest
import torch

from support.daemon import vitag
from vitag_tools.lab.bench.kernel import Rival, race


@pytest.mark.soak
def test_every_target_gets_a_row():
    result = vitag("bench", "--seconds", 1)
    assert result.returncode == 0, result.stderr
    rows = [line.strip("|").split("|") for line in result.stdout.splitlines()[4:]]
    assert {len(row) for row in rows} == {4}
    judged = " ".join(measure for measure, _, _, met in rows if met.strip() in ("yes", "**no**"))
    for words in ("16 people", "64 people by 64", "Growth", "100 phones", "dropped", "memory", "replay"):
        assert words in judged
    assert "160 people by 120" in result.stdout
    assert "CUDA kernel" in result.stdout


@pytest.mark.parametrize("rival", [Rival(np, np.asarray, lambda: None), Rival(torch, torch.from_numpy, lambda: None)])
def test_the_kernels_rivals_do_the_same_sum(gpu, rival):
    _, against = race([rival], count=1)  # which raises if they differ
    assert rival.library.__name__ in against.measure
    assert against.met is not None
