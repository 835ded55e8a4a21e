"""Runs this project's matcher on a scene, through the daemon's own core, and scores it."""

from __future__ import annotations

import hashlib
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from vitag_edge.alerts.alerter import Alerter
from vitag_edge.config import Config
from vitag_edge.pipeline import Pipeline
from vitag_edge.protocol import Matches
from vitag_engines.cpu import CpuBackend
from vitag_engines.model import load_model
from vitag_tools.evaluation.measures import count_waits, first_match_delays_s, held
from vitag_tools.evaluation.results import Counts, Result
from vitag_tools.evaluation.scenes import Scene
from vitag_tools.labelled import Truth
from vitag_tools.paper.windows import Answers, Verdict
from vitag_tools.replay import Published, replay
from vitag_tools.scoring import tally

Core = Callable[[Config], Pipeline]

DEFAULT, NO_FTM = "Default matcher", "FTM removed"
THRESHOLDS = (0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
P_BANDS = (0.0, 0.3, 0.45, 0.55, 0.65, 0.75, 0.85, 0.95, 0.99)  # where each begins


class Matcher:
    def __init__(self, model_folder: Path | None) -> None:
        self._model = model = load_model(model_folder)
        weights = b"".join(model.weights[name].tobytes() for name in sorted(model.weights))
        self.method = f"model {hashlib.sha256(model.onnx + weights).hexdigest()[:8]}"
        self._published: dict[Scene, list[Published]] = {}

    def core(self, config: Config) -> Pipeline:
        return Pipeline(config, self._model, CpuBackend(self._model), run_id="evaluate")

    def match(self, scene: Scene) -> dict[str, Verdict]:
        """In the form of the paper's systems."""
        truth = scene.labelled.truth
        answers = answers_in(truth, self._published.get(scene) or play(scene, self.core))
        return {DEFAULT: Verdict(held(truth, answers), answers)}

    def examine(self, scene: Scene) -> list[Result]:
        """The default result with the reliability of p, and one for each other threshold, all from one replay."""
        pipelines: list[Pipeline] = []
        alerters: dict[float, Alerter] = {}

        def watched(config: Config) -> Pipeline:
            pipelines.append(self.core(config))
            alerters.update({min_p: Alerter(config, "evaluate") for min_p in THRESHOLDS})
            return pipelines[0]

        owners = {round(frame["t"], 3): frame["owners"] for frame in scene.labelled.truth["frames"]}
        published = self._published[scene] = []
        at_threshold: dict[float, list[Published]] = defaultdict(list)
        by_p: dict[int, Counts] = defaultdict(lambda: defaultdict(float))
        for now_s, message in replay(scene.labelled.messages, source=scene.name, core=watched):
            published.append((now_s, message))
            if not isinstance(message.payload, Matches) or (matching := pipelines[0].latest) is None:
                continue
            for min_p, alerter in alerters.items():
                varied = replace(matching, min_p=min_p)
                alerts = alerter.decide(varied, pipelines[0].scene.phones, now_s)
                matches = replace(message, payload=Matches(message.payload.t, varied.matches))
                at_threshold[min_p] += [(now_s, each) for each in (*alerts, matches)]
            if labels := owners.get(round(message.payload.t, 3)):
                for match in replace(matching, min_p=0.0).matches:
                    band = by_p[bisect_right(P_BANDS, match.p) - 1]
                    band["pairs"] += 1
                    band["p"] += match.p
                    band["right"] += labels.get(str(match.track)) == match.device

        results = [score(scene, DEFAULT, published)]
        results[0].by_p = by_p
        for min_p in THRESHOLDS:
            counts = tally(scene.labelled.truth, at_threshold[min_p])
            results.append(Result(DEFAULT, scene.name, scene.kind, scene.digest, dict(counts), min_p=min_p))
        return results


def play(scene: Scene, core: Core) -> list[Published]:
    return list(replay(scene.labelled.messages, source=scene.name, core=core))


def score(scene: Scene, row: str, published: list[Published]) -> Result:
    truth = scene.labelled.truth
    answers = answers_in(truth, published)
    counts: Counter[str] = tally(truth, published) + count_waits(truth, answers)
    return Result(row, scene.name, scene.kind, scene.digest, dict(counts), first_match_delays_s(truth, answers))


def answers_in(truth: Truth, published: list[Published]) -> Answers:
    said = {round(m.payload.t, 3): m.payload.matches for _, m in published if isinstance(m.payload, Matches)}
    return [{str(m.track): m.device for m in said.get(round(frame["t"], 3), [])} for frame in truth["frames"]]
