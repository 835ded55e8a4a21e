"""The shipped graphs keep to what TensorRT 8.6, the oldest on a supported JetPack, can import."""

import numpy as np
import onnx
import pytest

from vitag_engines import onnx_runner
from vitag_engines.agreement import fixed_inputs
from vitag_engines.signature import GRAPHS

# Some of those that onnx-tensorrt's support matrix has listed since 8.4. Look an operator up there before adding it.
OPERATORS = {
    *("Abs", "Add", "Div", "Exp", "Log", "Max", "Min", "Mul", "Neg", "Pow", "Sqrt", "Sub"),
    *("Clip", "Elu", "Erf", "LeakyRelu", "LogSoftmax", "Relu", "Sigmoid", "Softplus", "Tanh"),
    *("BatchNormalization", "Conv", "Gemm", "LSTM", "MatMul", "ReduceMean", "ReduceSum"),
    *("Cast", "Concat", "Constant", "ConstantOfShape", "Expand", "Gather", "Identity", "Reshape", "Shape"),
    *("Slice", "Split", "Squeeze", "Transpose", "Unsqueeze"),
    *("And", "Cos", "Equal", "Flatten", "Floor", "Greater", "Less", "Or", "Reciprocal", "ReduceMax", "Sign", "Sin"),
    *("Softmax", "Where"),
}
CONSTANT_INPUTS = {"Conv": 1, "Slice": 3, "Split": 1, "Squeeze": 1, "Unsqueeze": 1}  # weights or axes


@pytest.fixture(scope="module", params=GRAPHS, ids=lambda graph: graph.name)
def path(request):
    return request.param


@pytest.fixture(scope="module")
def shipped(model, path):
    shipped = onnx.load_from_string(model.graphs[path.name])
    onnx.checker.check_model(shipped, full_check=True)
    return shipped


def test_a_crowd_scored_in_blocks_gets_the_answers_of_one_run(cpu, monkeypatch):
    inputs = fixed_inputs(131, 52)
    in_blocks = cpu.step(inputs)
    monkeypatch.setattr(onnx_runner, "BLOCK_PAIRS", 131 * 52)
    for ours, whole in zip(in_blocks, cpu.step(inputs), strict=True):
        np.testing.assert_allclose(ours, whole, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("tracks", [9, 131])
def test_tracks_that_wait_keep_their_state_and_change_no_other(cpu, tracks):
    inputs = fixed_inputs(tracks, 52)
    found, alone = cpu.step(inputs), cpu.step(inputs._replace(track_from=inputs.track_from[:tracks]))
    np.testing.assert_array_equal(found.scores, alone.scores)
    np.testing.assert_array_equal(found.next_state[:tracks], alone.next_state)
    with_new = np.pad(inputs.state, [(0, 1), (0, 1), (0, 0)])  # NEW is the last index
    waiting = with_new[np.ix_(inputs.track_from[tracks:].astype(int), inputs.phone_from.astype(int))]
    assert waiting.any()
    np.testing.assert_array_equal(found.next_state[tracks:], waiting)


def test_opset_and_operators(shipped):
    assert [(each.domain, each.version <= 17) for each in shipped.opset_import] == [("", True)]
    assert {node.op_type for node in shipped.graph.node} <= OPERATORS


def test_weights_and_axes_are_constants(shipped):
    constants = {each.name for each in shipped.graph.initializer}
    constants |= {node.output[0] for node in shipped.graph.node if node.op_type == "Constant"}
    for node in shipped.graph.node:
        if (index := CONSTANT_INPUTS.get(node.op_type)) and index < len(node.input):
            assert node.input[index] in constants, node.name


def test_the_lstms_are_time_major_and_plain(shipped, path):
    lstms = [node for node in shipped.graph.node if node.op_type == "LSTM"]
    assert bool(lstms) == (path.name == "track_score")
    for lstm in lstms:
        attributes = {each.name: onnx.helper.get_attribute_value(each) for each in lstm.attribute}
        assert not attributes.get("layout")
        assert not attributes.get("input_forget")
        assert "activations" not in attributes  # so both directions have the same
        assert not any(lstm.input[4:5]), "sequence_lens"
        assert not any(lstm.input[7:]), "peepholes"


def test_only_the_numbers_of_tracks_and_phones_are_dynamic(shipped, path):
    def describe(value):
        tensor = value.type.tensor_type
        return value.name, tensor.elem_type, tuple(dim.dim_value or None for dim in tensor.shape.dim)

    for values, tensors in ((shipped.graph.input, path.inputs), (shipped.graph.output, path.outputs)):
        assert [*map(describe, values)] == [
            (name, onnx.TensorProto.FLOAT, tuple(size if isinstance(size, int) else None for size in shape))
            for name, shape in tensors.items()
        ]
