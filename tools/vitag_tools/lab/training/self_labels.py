"""Labels a pole's own recording from a model's confident matches."""

from __future__ import annotations

from collections.abc import Sequence

from vitag_edge.association.calibration import SURE
from vitag_edge.pipeline import Pipeline
from vitag_edge.protocol import Matches
from vitag_edge.storage.recording import Recorded
from vitag_engines.bundle import Model
from vitag_engines.onnx_runner import CpuBackend
from vitag_tools.replay.driver import replay
from vitag_tools.replay.labels import Labelled, TruthFrame


def self_label(messages: Sequence[Recorded], model: Model, source: str) -> Labelled:
    frames: list[TruthFrame] = []
    published = replay(messages, source=source, core=lambda config: Pipeline(config, CpuBackend(model), run_id=""))
    for at_s, message in published:
        if isinstance(answer := message.payload, Matches):
            owners: dict[str, str | None] = {str(m.track): m.device for m in answer.matches if m.p >= SURE}
            frames.append({"t": answer.t, "arrived": at_s, "owners": owners, "positions": {}})
    return Labelled(list(messages), {"zones": [], "frames": frames})
