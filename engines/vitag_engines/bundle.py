"""A trained model on disk: a folder holding its ONNX graphs, all weights, one step's answers, and a manifest."""

from __future__ import annotations

import hashlib
import io
import shlex
from dataclasses import dataclass, field, replace
from pathlib import Path

import msgspec
import numpy as np

from vitag_engines.errors import EngineError
from vitag_engines.signature import GRAPHS, Floats

SHIPPED = Path(__file__).parent / "model"
FORMAT_VERSION = 6
MANIFEST, WEIGHTS, ANSWERS = "model.json", "weights.npz", "answers.npz"
GRAPH_FILES = [f"{graph.name}.onnx" for graph in GRAPHS]
FILES_BY_VERSION = {
    3: ["translator.onnx", "locator.onnx", WEIGHTS],
    4: [*GRAPH_FILES, WEIGHTS],
    5: [*GRAPH_FILES, WEIGHTS, ANSWERS],
    6: [*GRAPH_FILES, WEIGHTS, ANSWERS],
}
REMEDY = "Copy the whole model folder again, or make one with `vitag train`."


class Manifest(msgspec.Struct):
    version: int
    sha256: dict[str, str]


@dataclass(frozen=True)
class Model:
    graphs: dict[str, bytes]  # ONNX, by name
    weights: dict[str, Floats]  # the same networks', for fine-tuning
    problem: str | None = None  # why this is not the model that was asked for
    answers: dict[str, Floats] = field(default_factory=dict)  # every tensor of one step, to check a GPU by

    @property
    def sha256(self) -> str:
        weights = (self.weights[name].tobytes() for name in sorted(self.weights))
        return hashlib.sha256(b"".join([*self.graphs.values(), *weights])).hexdigest()


def load_model(folder: Path | str | None = None) -> Model:
    """Read a model folder; the shipped one by default.

    An older one is checked and left as it is. Its graphs read other inputs, so the shipped ones stand in.
    """
    folder = Path(folder or SHIPPED)
    try:
        manifest = msgspec.json.decode((folder / MANIFEST).read_bytes(), type=Manifest)
        if manifest.version not in FILES_BY_VERSION:
            remedy = "Upgrade vitag." if manifest.version > FORMAT_VERSION else "Make a new one with `vitag train`."
            raise EngineError(f"{folder / MANIFEST}: version: {manifest.version} is unknown here. {remedy}")
        files = {name: (folder / name).read_bytes() for name in FILES_BY_VERSION[manifest.version]}
    except OSError as error:
        raise EngineError(f"{error.filename}: {error.strerror}. {REMEDY}") from error
    except ValueError as error:
        raise EngineError(f"{folder / MANIFEST}: {error}. {REMEDY}") from error
    for name, content in files.items():
        if hashlib.sha256(content).hexdigest() != manifest.sha256.get(name):
            raise EngineError(f"{folder / name}: sha256: differs from {MANIFEST}, so the file is damaged. {REMEDY}")
    if manifest.version < FORMAT_VERSION:
        problem = (
            f"{folder} is of version {manifest.version}, so the shipped model is in use. Run `vitag train --model "
            f"{shlex.quote(str(folder))} --out NEW` with its recordings, and set engine.model to NEW"
        )
        return replace(load_model(), problem=problem)
    weights, answers = (dict(np.load(io.BytesIO(files.pop(name)))) for name in (WEIGHTS, ANSWERS))
    return Model({Path(name).stem: graph for name, graph in files.items()}, weights, answers=answers)


def save_model(model: Model, folder: Path) -> None:
    files = {f"{name}.onnx": graph for name, graph in model.graphs.items()}
    files |= {WEIGHTS: _npz(model.weights), ANSWERS: _npz(model.answers)}
    manifest = Manifest(FORMAT_VERSION, {name: hashlib.sha256(content).hexdigest() for name, content in files.items()})
    files[MANIFEST] = msgspec.json.format(msgspec.json.encode(manifest)) + b"\n"
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name).write_bytes(content)


def _npz(arrays: dict[str, Floats]) -> bytes:
    file = io.BytesIO()
    np.savez(file, **arrays)  # type: ignore[arg-type]
    return file.getvalue()
