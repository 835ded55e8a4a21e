"""A trained model on disk: a folder holding the X-Translator's two graphs, all weights, and a manifest."""

from __future__ import annotations

import hashlib
import io
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np

from vitag_engines.errors import UserError
from vitag_engines.signature import TO_CAMERA, TO_PHONE, Floats, Signature

SHIPPED = Path(__file__).parent / "model"
FORMAT_VERSION = 3
MANIFEST, WEIGHTS = "model.json", "weights.npz"
GRAPHS = {TO_PHONE: "translator.onnx", TO_CAMERA: "locator.onnx"}
PATHS_BY_VERSION = {1: [TO_PHONE], 2: [TO_PHONE, TO_CAMERA], 3: [TO_PHONE, TO_CAMERA]}
REMEDY = "Copy the whole model folder again, or make one with `vitag train`."


class Manifest(msgspec.Struct):
    version: int
    sha256: dict[str, str]


@dataclass(frozen=True)
class Model:
    graphs: dict[Signature, bytes]  # ONNX
    weights: dict[str, Floats]  # the evidence network's, and the whole X-Translator's for fine-tuning

    @property
    def sha256(self) -> str:
        weights = (self.weights[name].tobytes() for name in sorted(self.weights))
        return hashlib.sha256(b"".join([*self.graphs.values(), *weights])).hexdigest()


def load_model(folder: Path | str | None = None) -> Model:
    """Read a model folder; the shipped one by default."""
    folder = Path(folder or SHIPPED)
    try:
        manifest = msgspec.json.decode((folder / MANIFEST).read_bytes(), type=Manifest)
        if manifest.version not in PATHS_BY_VERSION:
            raise UserError(f"{folder / MANIFEST}: version: {manifest.version} is unknown here. Upgrade vitag.")
        names = {path: GRAPHS[path] for path in PATHS_BY_VERSION[manifest.version]}
        files = {name: (folder / name).read_bytes() for name in (*names.values(), WEIGHTS)}
    except OSError as error:
        raise UserError(f"{error.filename}: {error.strerror}. {REMEDY}") from error
    except ValueError as error:
        raise UserError(f"{folder / MANIFEST}: {error}. {REMEDY}") from error
    for name, content in files.items():
        if hashlib.sha256(content).hexdigest() != manifest.sha256.get(name):
            raise UserError(f"{folder / name}: sha256: differs from {MANIFEST}, so the file is damaged. {REMEDY}")
    model = Model({path: files[name] for path, name in names.items()}, dict(np.load(io.BytesIO(files[WEIGHTS]))))
    return model if manifest.version == FORMAT_VERSION else _migrate(model)


def _migrate(model: Model) -> Model:
    """An older model reads fewer clues, and gives the rest no weight until it is fine-tuned.

    One of version 1 also has no phone-to-camera path, and borrows the shipped one.
    """
    shipped = load_model()
    weights = shipped.weights | model.weights
    for name, wanted in shipped.weights.items():
        weights[name] = np.pad(weights[name], [(0, more) for more in np.subtract(wanted.shape, weights[name].shape)])
    return Model(shipped.graphs | model.graphs, weights)


def save_model(model: Model, folder: Path) -> None:
    weights = io.BytesIO()
    np.savez(weights, **model.weights)  # type: ignore[arg-type]
    files = {GRAPHS[path]: graph for path, graph in model.graphs.items()} | {WEIGHTS: weights.getvalue()}
    manifest = Manifest(FORMAT_VERSION, {name: hashlib.sha256(content).hexdigest() for name, content in files.items()})
    files[MANIFEST] = msgspec.json.format(msgspec.json.encode(manifest)) + b"\n"
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name).write_bytes(content)
