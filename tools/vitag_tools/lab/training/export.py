"""A path of the X-Translator as ONNX, within what TensorRT 8.6 imports."""

from __future__ import annotations

import io
import warnings

import torch

from vitag_engines.signature import Signature

OPSET = 17


def export(network: torch.nn.Module, path: Signature) -> bytes:
    graph = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the TorchScript exporter is deprecated, but its successor starts at opset 18
        torch.onnx.export(
            network,
            (torch.zeros(path.input_shape(1)),),
            graph,  # type: ignore[arg-type]
            input_names=[path.input],
            output_names=[path.output],
            dynamic_axes={path.input: {1: "batch"}, path.output: {1: "batch"}},
            opset_version=OPSET,
            dynamo=False,
        )
    return graph.getvalue()
