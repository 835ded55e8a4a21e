"""Translate, cost and assign, against the way that one would first write them."""

from __future__ import annotations

import statistics
import time
import timeit
from collections.abc import Callable, Iterator
from importlib.util import find_spec

import numpy as np

from vitag_edge.association.assignment import assign
from vitag_engines.agreement import Inputs, fixed_inputs
from vitag_engines.bundle import Model, load_model
from vitag_engines.onnx_runner import CpuBackend
from vitag_engines.signature import CHANNELS, SPREAD_FLOOR, Floats
from vitag_tools.lab.bench.table import Row

SIZE = 64
TARGET_RATIO = 15


def plain_cost(model: Model) -> Callable[[Inputs], Floats]:
    """Eager torch for each person, and a Python loop over the pairs with NumPy inside it."""
    import torch

    from vitag_tools.lab.training.translator import XTranslator

    torch.set_num_threads(1)
    network = XTranslator().eval()
    network.load_state_dict({name: torch.tensor(model.weights[f"translator.{name}"]) for name in network.state_dict()})

    def cost(inputs: Inputs) -> Floats:
        camera, _, seen, phones = inputs
        costs = np.zeros((seen.shape[1], phones.mean.shape[1], len(CHANNELS)))
        phone_spread = np.maximum(phones.spread, SPREAD_FLOOR)
        for person in range(costs.shape[0]):
            with torch.inference_mode():
                mean, spread = np.hsplit(network(torch.from_numpy(camera[:, [person]]))[:, 0].numpy(), 2)
            spread = np.maximum(spread, SPREAD_FLOOR)
            for phone in range(costs.shape[1]):
                both = seen[:, person, None] & phones.valid[:, phone]
                variance = spread**2 + phone_spread[:, phone] ** 2
                terms = (mean - phones.mean[:, phone]) ** 2 / variance / 4
                terms += np.log(variance / (2 * spread * phone_spread[:, phone])) / 2
                costs[person, phone] = np.where(both, terms, 0).sum(axis=0) / np.maximum(both.sum(axis=0), 1)
        return costs

    return cost


def _assign(cost: Floats) -> None:
    # In place of the evidence: odds under which half of all pairs are plausible.
    total = np.log1p(cost.sum(axis=2))
    assign(np.median(total) - total)


def measure(duration_s: float) -> Iterator[Row]:
    name, target = f"Translate, cost and assign, {SIZE} by {SIZE}", f"{TARGET_RATIO} times the baseline"
    if not find_spec("torch"):
        yield Row(name, "not measured: the baseline needs vitag's `train` extra", target)
        return
    model, inputs = load_model(), fixed_inputs(SIZE, SIZE)
    backend, plain = CpuBackend(model), plain_cost(model)
    np.testing.assert_allclose(inputs.through(backend).cost, plain(inputs), rtol=1e-3, atol=1e-3)

    ours_s: list[float] = []
    plain_s: list[float] = []
    for _ in range(max(1, round(duration_s / 2))):  # in turns, so that a busy spell slows both
        ours_s += timeit.repeat(
            lambda: _assign(inputs.through(backend).cost), timer=time.process_time, number=1, repeat=10
        )
        plain_s += timeit.repeat(lambda: _assign(plain(inputs)), timer=time.process_time, number=1, repeat=1)
    ours_ms, plain_ms = 1000 * statistics.median(ours_s), 1000 * statistics.median(plain_s)
    result = f"{plain_ms / ours_ms:.0f} times: {ours_ms:.1f} ms of CPU against {plain_ms:.0f} ms"
    yield Row(name, result, target, plain_ms >= TARGET_RATIO * ours_ms)
