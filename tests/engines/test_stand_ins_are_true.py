"""The GPU stand-ins offer nothing that the real bindings lack. Each test skips where its binding is not installed."""

import ast
import importlib
import re
from importlib.util import find_spec
from pathlib import Path

import pytest

from support.stand_ins import HERE


def surface(path):
    """A module's public functions and methods, with the parameters that can be passed by name."""

    def public(nodes, kind):
        return [node for node in nodes if isinstance(node, kind) and not node.name.startswith("_")]

    module = ast.parse(path.read_text())
    scopes = [("", module.body), *((f"{each.name}.", each.body) for each in public(module.body, ast.ClassDef))]
    return {
        prefix + function.name: [argument.arg for argument in function.args.args if argument.arg != "self"]
        for prefix, body in scopes
        for function in public(body, ast.FunctionDef)
    }


def missing_from(real, names):
    def has(name):
        owner, _, member = name.rpartition(".")
        return hasattr(getattr(real, owner, None) if owner else real, member)

    return [name for name in names if not has(name)]


def test_pycuda():
    real = pytest.importorskip("pycuda.driver", reason="PyCUDA is not installed", exc_type=ImportError)
    assert missing_from(real, surface(HERE / "gpu/pycuda/driver.py")) == []


def test_the_tensorrt_runtime():
    name = next((name for name in ("tensorrt_lean_bindings", "tensorrt") if find_spec(name)), None)
    if name is None:
        pytest.skip("neither TensorRT nor its lean bindings are installed")
    runtime = ("Runtime.", "ICudaEngine.", "IExecutionContext.")
    names = [name for name in surface(HERE / "gpu/tensorrt.py") if name.startswith(runtime)]
    names += ["Logger.WARNING", "BuilderFlag.TF32", "MemoryPoolType.WORKSPACE"]
    assert missing_from(importlib.import_module(name), names) == []


def test_the_tensorrt_builder():
    stubs = find_spec("tensorrt_stubs")
    if stubs is None:
        pytest.skip("tensorrt-stubs is not installed")
    # Read as text, as the file is not valid Python.
    text = (Path(stubs.origin).parents[1] / "tensorrt_bindings/tensorrt.pyi").read_text()
    classes = {re.match(r"\w*", block)[0]: block for block in text.split("\nclass ")}
    for name, parameters in surface(HERE / "gpu/tensorrt.py").items():
        owner, method = name.split(".")
        signatures = re.findall(rf"def {method}\((.*)\) ->", classes[owner])
        assert parameters in [re.findall(r"(\w+):", each)[: len(parameters)] for each in signatures], name
