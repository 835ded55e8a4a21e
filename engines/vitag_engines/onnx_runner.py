"""The backend that runs anywhere: ONNX Runtime and NumPy, on one core."""

from __future__ import annotations

import numpy as np
import onnxruntime

from vitag_engines.bundle import Model
from vitag_engines.cost import bhattacharyya
from vitag_engines.signature import TO_CAMERA, TO_PHONE, Comparison, Floats, Mask, Observed, Signature


class CpuBackend:
    name = "cpu"

    def __init__(self, model: Model) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # the graphs are too small to gain from more, and idle threads spin
        self._sessions = {
            path: onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
            for path, graph in model.graphs.items()
        }

    def translate(self, camera: Floats, trails: Floats) -> tuple[Floats, Floats]:
        return self._run(TO_PHONE, camera), self._run(TO_CAMERA, trails)

    def cost(self, translation: tuple[Floats, Floats], seen: Mask, phones: Observed) -> Comparison:
        prediction, whereabouts = translation
        return Comparison(prediction, whereabouts, bhattacharyya(prediction, seen, phones))

    def _run(self, path: Signature, batch: Floats) -> Floats:
        if batch.shape[1] == 0:
            return np.zeros(path.output_shape(0), np.float32)
        return self._sessions[path].run(None, {path.input: batch})[0]
