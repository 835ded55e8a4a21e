"""Between the torch networks and a model's files. The graphs keep within what TensorRT 8.6 imports."""

from __future__ import annotations

import io
import warnings
from dataclasses import replace

import torch
from torch import nn

from vitag_engines.agreement import work_out_answers
from vitag_engines.bundle import Model
from vitag_engines.networks.bhattacharyya import Bhattacharyya
from vitag_engines.networks.phone_encoder import PhoneEncoder
from vitag_engines.networks.track_encoder import TrackEncoder
from vitag_engines.networks.track_score import TrackScore
from vitag_engines.signature import GRAPHS, Signature, shape_of

OPSET = 17


class Networks(nn.Module):
    """Each is named as its graph is."""

    def __init__(self, start: Model | None = None) -> None:
        """With no model, the weights are random."""
        super().__init__()
        self.track_encoder, self.phone_encoder = TrackEncoder(), PhoneEncoder()
        self.bhattacharyya, self.track_score = Bhattacharyya(), TrackScore()
        if start:
            self.load_state_dict({name: torch.tensor(weights) for name, weights in start.weights.items()})

    def export(self) -> Model:
        graphs = {graph.name: _export(self.get_submodule(graph.name), graph) for graph in GRAPHS}
        model = Model(graphs, {name: tensor.numpy().copy() for name, tensor in self.state_dict().items()})
        return replace(model, answers=work_out_answers(model))


def _export(network: nn.Module, graph: Signature) -> bytes:
    file = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the TorchScript exporter is deprecated, but its successor starts at opset 18
        torch.onnx.export(
            network,
            tuple(torch.zeros(shape_of(name, 2, 3, (4, 5, 6))) for name in graph.inputs),
            file,  # type: ignore[arg-type]
            input_names=list(graph.inputs),
            output_names=list(graph.outputs),
            dynamic_axes={
                name: {axis: size for axis, size in enumerate(shape) if isinstance(size, str)}
                for name, shape in (graph.inputs | graph.outputs).items()
            },
            opset_version=OPSET,
            dynamo=False,
        )
    return file.getvalue()
