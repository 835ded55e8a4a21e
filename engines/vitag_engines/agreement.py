"""Does the GPU give the CPU's answers? Asked at every start, and by `vitag selftest`."""

from __future__ import annotations

import numpy as np

from vitag_engines.bundle import Model
from vitag_engines.cuda.backend import GpuBackend
from vitag_engines.onnx_runner import CpuBackend
from vitag_engines.signature import (
    BHATTACHARYYA,
    GRAPHS,
    MAX_BATCH,
    NEW,
    SLOT_S,
    WINDOW_SLOTS,
    Floats,
    Inputs,
    Outputs,
    PhoneSlot,
    Signature,
    TrackSlot,
    shape_of,
)

# Tracks and phones. The odd sizes leave a block of threads part full.
START_UP_SIZES = ((1, 1), (13, 23), (0, 3), (3, 0), (67, 5))
STORED_SIZE = (5, 7)  # of the step whose answers are stored with a model

# As shares of 1 + |the CPU's value|. fp16 has 11 bits, and each layer compounds its rounding.
GRAPH_TOLERANCE = {"fp32": 2e-3, "fp16": 5e-2}
KERNEL_TOLERANCE = 1e-3
CHAIN_TOLERANCE = 1e-2  # in fp32, from the first graph's inputs to the last one's outputs


def fixed_inputs(tracks: int, phones: int) -> Inputs:
    """The same each time: noise, but for the times of the slots and the gaps in them. A few more tracks wait."""
    random, kept = np.random.default_rng([tracks, phones]), min(tracks + tracks // 4, MAX_BATCH) if phones else tracks
    inputs = Inputs(*(random.random(shape_of(name, tracks, phones), np.float32) for name in Inputs._fields))
    for kind, slots in ((TrackSlot, inputs.track_slots), (PhoneSlot, inputs.phone_slots)):
        present, age_s = kind(*slots.transpose(2, 0, 1))[:2]
        present[...], age_s[...] = 1, SLOT_S * np.arange(WINDOW_SLOTS)[::-1]
        slots[random.random(present.shape) < 0.2] = 0
    return inputs._replace(
        track_from=random.integers(NEW, tracks, kept).astype(np.float32),
        phone_from=random.integers(NEW, phones, phones).astype(np.float32),
        lag_prior=0.7 * inputs.lag_prior,
        phone_elapsed_s=np.full(phones, 2 * SLOT_S, np.float32),
    )


def is_finite(outputs: Outputs) -> bool:
    return all(np.isfinite(tensor).all() for tensor in outputs if isinstance(tensor, np.ndarray))


def disagreement(gpu: GpuBackend, cpu: CpuBackend, precision: str, tracks: int, phones: int) -> str | None:
    """How `gpu` departs from `cpu` at this size, if it does."""
    found = _every_tensor(gpu, fixed_inputs(tracks, phones))
    # Each graph is checked on the GPU's own inputs to it, so that a fault is laid at the right door.
    for graph in GRAPHS:
        tolerance = KERNEL_TOLERANCE if graph is BHATTACHARYYA else GRAPH_TOLERANCE[precision]
        if fault := _departure(graph, found, cpu.run(graph, found, tracks, phones), tolerance):
            return fault
    return None


def work_out_answers(model: Model) -> dict[str, Floats]:
    """Every tensor of one step on the CPU. The inputs are among them, so no random generator must stay the same."""
    cpu, tensors = CpuBackend(model), fixed_inputs(*STORED_SIZE)._asdict()
    for graph in GRAPHS:
        tensors |= cpu.run(graph, tensors, *STORED_SIZE)
    return tensors


def stored_disagreement(gpu: GpuBackend, model: Model) -> str | None:
    """How `gpu` departs from the answers stored with the model, if it does. For where the CPU cannot be asked."""
    found = _every_tensor(gpu, Inputs(*(model.answers[name] for name in Inputs._fields)))
    return next(filter(None, (_departure(graph, found, model.answers, CHAIN_TOLERANCE) for graph in GRAPHS)), None)


def _every_tensor(gpu: GpuBackend, inputs: Inputs) -> dict[str, Floats]:
    outputs = gpu.step(inputs)  # with a state from the host, so the next one comes back as a checkpoint
    on_the_device = {"next_state": outputs.next_state.checkpoint, "comparison": gpu.last_comparison()}
    return inputs._asdict() | outputs._asdict() | on_the_device


def _departure(graph: Signature, found: dict[str, Floats], expected: dict[str, Floats], tolerance: float) -> str | None:
    for name in graph.outputs:
        if not np.isfinite(found[name]).all():
            return "the GPU returns NaN or infinity"
        error = np.max(np.abs(found[name] - expected[name]) / (1 + np.abs(expected[name])), initial=0)
        if not error <= tolerance:
            return f"the GPU's {graph.name} differs from the CPU's by {error:.2g}, where {tolerance:g} is allowed"
    return None
