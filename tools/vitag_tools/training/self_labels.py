"""Labels a pole's own recording from a model's confident matches."""

from __future__ import annotations

from collections.abc import Sequence

from vitag_edge.adapters.recording import Recorded
from vitag_edge.matching.calibration import SURE
from vitag_edge.pipeline import Pipeline
from vitag_edge.protocol import Matches
from vitag_engines.cpu import CpuBackend
from vitag_engines.model import Model
from vitag_tools.labelled import Labelled, TruthFrame
from vitag_tools.replay import replay


def self_label(messages: Sequence[Recorded], model: Model, source: str) -> Labelled:
    frames: list[TruthFrame] = []
    published = replay(
        messages, source=source, core=lambda config: Pipeline(config, model, CpuBackend(model), run_id="")
    )
    for at_s, message in published:
        if isinstance(answer := message.payload, Matches):
            owners: dict[str, str | None] = {str(m.track): m.device for m in answer.matches if m.p >= SURE}
            frames.append({"t": answer.t, "arrived": at_s, "owners": owners, "positions": {}})
    return Labelled(list(messages), {"zones": [], "frames": frames})
