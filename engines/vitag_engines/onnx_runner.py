"""The backend that runs anywhere: ONNX Runtime, on one core."""

from __future__ import annotations

import math
from itertools import pairwise

import numpy as np

from vitag_engines.bundle import Model
from vitag_engines.cuda.device import JETSON_RELEASE
from vitag_engines.errors import EngineError
from vitag_engines.onnx_probe import cores_off, runtime_fault, runtime_remedy
from vitag_engines.signature import (
    BHATTACHARYYA,
    GRAPHS,
    PAIR_STATE,
    PHONE_ENCODER,
    TRACK_ENCODER,
    TRACK_SCORE,
    Floats,
    Inputs,
    Outputs,
    Signature,
    shape_of,
)
from vitag_engines.stages import StageTimer, untimed

BLOCK_PAIRS = 3000  # more at once would not stay in the processor's cache
BY_TRACK = [name for name, shape in TRACK_SCORE.inputs.items() if shape[-1] == "N"]


class CpuBackend:
    name = "cpu"

    def __init__(self, model: Model) -> None:
        if (JETSON_RELEASE.exists() or cores_off()) and (fault := runtime_fault()):
            raise EngineError(f"{fault}. {runtime_remedy()}")
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # the graphs are too small to gain from more, and idle threads spin
        options.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED  # as written, which suits the cache
        self._sessions = {
            name: onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
            for name, graph in model.graphs.items()
        }

    def step(self, inputs: Inputs, stage: StageTimer = untimed) -> Outputs:
        tensors, (tracks, phones) = inputs._asdict(), inputs.sizes
        in_blocks = tracks * phones > BLOCK_PAIRS
        for graph in (TRACK_ENCODER, PHONE_ENCODER) if in_blocks else GRAPHS:
            with stage(graph.stage):
                tensors |= self.run(graph, tensors, tracks, phones)
        if in_blocks:
            with stage(TRACK_SCORE.stage):
                tensors |= self._score_in_blocks(tensors, tracks, phones, stage)
        return Outputs(*(tensors[name] for name in Outputs._fields))

    def run(self, graph: Signature, tensors: dict[str, Floats], tracks: int, phones: int) -> dict[str, Floats]:
        feed = {name: tensors[name] for name in graph.inputs}
        if not all(tensor.size for tensor in feed.values()):
            return {name: np.zeros(shape_of(name, tracks, phones), np.float32) for name in graph.outputs}
        return dict(zip(graph.outputs, self._sessions[graph.name].run(None, feed), strict=True))

    def _score_in_blocks(
        self, tensors: dict[str, Floats], tracks: int, phones: int, stage: StageTimer
    ) -> dict[str, Floats]:
        """Each block of tracks writes its state in place, as that is too large to copy."""
        session, scores = self._sessions[TRACK_SCORE.name], []
        state = np.empty((len(tensors["track_from"]), phones, PAIR_STATE.size), np.float32)
        blocks = math.ceil(tracks * phones / BLOCK_PAIRS)
        for start, end in pairwise(tracks * block // blocks for block in range(blocks + 1)):
            cut = tensors | {name: tensors[name][..., start:end].copy() for name in BY_TRACK}
            kept = slice(start, end if end < tracks else None)  # the last block carries the tracks that wait
            cut["track_from"] = tensors["track_from"][kept]
            with stage(BHATTACHARYYA.stage):
                cut |= self.run(BHATTACHARYYA, cut, end - start, phones)
            binding, rows = session.io_binding(), state[kept]
            for name in TRACK_SCORE.inputs:
                binding.bind_cpu_input(name, cut[name])
            binding.bind_output("scores")
            binding.bind_output("next_state", "cpu", 0, np.float32, rows.shape, rows.ctypes.data)
            session.run_with_iobinding(binding)
            scores.append(binding.get_outputs()[0].numpy())
        return {"scores": np.concatenate(scores, 1), "next_state": state}
