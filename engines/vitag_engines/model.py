"""A trained model on disk: a folder holding the translator's graph, all weights, and a manifest."""

from __future__ import annotations

import hashlib
import io
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np

from vitag_engines.backend import Floats
from vitag_engines.errors import UserError

SHIPPED = Path(__file__).parent / "shipped"
FORMAT_VERSION = 1
MANIFEST, GRAPH, WEIGHTS = "model.json", "translator.onnx", "weights.npz"
REMEDY = "Copy the whole model folder again, or make one with `vitag train`."


class Manifest(msgspec.Struct):
    version: int
    sha256: dict[str, str]


@dataclass(frozen=True)
class Model:
    onnx: bytes
    weights: dict[str, Floats]  # the evidence network's, and the whole translator's for fine-tuning

    @property
    def sha256(self) -> str:
        """Identifies the graph, and so any engine compiled from it."""
        return hashlib.sha256(self.onnx).hexdigest()


def load_model(folder: Path | str | None = None) -> Model:
    """Read a model folder; the shipped one by default."""
    folder = Path(folder or SHIPPED)
    try:
        manifest = msgspec.json.decode((folder / MANIFEST).read_bytes(), type=Manifest)
        if manifest.version != FORMAT_VERSION:
            raise UserError(f"{folder / MANIFEST}: version: {manifest.version} is unknown here. Upgrade vitag.")
        files = {name: (folder / name).read_bytes() for name in (GRAPH, WEIGHTS)}
    except OSError as error:
        raise UserError(f"{error.filename}: {error.strerror}. {REMEDY}") from error
    except ValueError as error:
        raise UserError(f"{folder / MANIFEST}: {error}. {REMEDY}") from error
    for name, content in files.items():
        if hashlib.sha256(content).hexdigest() != manifest.sha256.get(name):
            raise UserError(f"{folder / name}: sha256: differs from {MANIFEST}, so the file is damaged. {REMEDY}")
    return Model(files[GRAPH], dict(np.load(io.BytesIO(files[WEIGHTS]))))


def save_model(model: Model, folder: Path) -> None:
    weights = io.BytesIO()
    np.savez(weights, **model.weights)  # type: ignore[arg-type]
    files = {GRAPH: model.onnx, WEIGHTS: weights.getvalue()}
    manifest = Manifest(FORMAT_VERSION, {name: hashlib.sha256(content).hexdigest() for name, content in files.items()})
    files[MANIFEST] = msgspec.json.format(msgspec.json.encode(manifest)) + b"\n"
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name).write_bytes(content)
