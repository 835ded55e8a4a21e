"""The backend that runs anywhere: ONNX Runtime and NumPy, on one core."""

from __future__ import annotations

import numpy as np
import onnxruntime

from vitag_engines.backend import CHANNELS, INPUT_NAME, WINDOW_FRAMES, Comparison, Floats, Mask, Observed
from vitag_engines.cost import bhattacharyya
from vitag_engines.model import Model


class CpuBackend:
    name = "cpu"

    def __init__(self, model: Model) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # the graph is too small to gain from more, and idle threads spin
        self._session = onnxruntime.InferenceSession(model.onnx, options, providers=["CPUExecutionProvider"])

    def translate(self, camera: Floats) -> Floats:
        if camera.shape[1] == 0:
            return np.zeros((WINDOW_FRAMES, 0, 2 * len(CHANNELS)), np.float32)
        return self._session.run(None, {INPUT_NAME: camera})[0]

    def cost(self, translation: Floats, seen: Mask, phones: Observed) -> Comparison:
        return Comparison(translation, bhattacharyya(translation, seen, phones))
