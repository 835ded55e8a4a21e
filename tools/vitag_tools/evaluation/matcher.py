"""Runs this project's matcher on a scene, through the daemon's own core, and scores it."""

from __future__ import annotations

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from vitag_edge.alerts.alerter import Alerter
from vitag_edge.config import Config
from vitag_edge.matching.matcher import Matching
from vitag_edge.pipeline import Pipeline
from vitag_edge.protocol import Matches, Outgoing
from vitag_engines.cpu import CpuBackend
from vitag_engines.model import load_model
from vitag_tools.evaluation.measures import count_waits, first_match_delays_s, held
from vitag_tools.evaluation.results import Counts, Result
from vitag_tools.evaluation.scenes import Scene
from vitag_tools.labelled import Truth
from vitag_tools.paper.windows import Answers, Verdict
from vitag_tools.replay import Published, replay, settings_of
from vitag_tools.scoring import tally

Core = Callable[[Config], Pipeline]

DEFAULT, NO_FTM = "Default matcher", "FTM removed"
THRESHOLDS = (0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
P_BANDS = (0.0, 0.3, 0.45, 0.55, 0.65, 0.75, 0.85, 0.95, 0.99)  # where each begins
FINE_P_BANDS = [step / 500 for step in range(500)]  # as thresholds, these trace precision against recall


class Matcher:
    def __init__(self, model_folder: Path | None) -> None:
        self._model = load_model(model_folder)
        self.method = f"model {self._model.sha256[:8]}"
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
        watched = Watched(scene, self.core, P_BANDS)
        config = settings_of(scene.labelled.messages[0])
        alerters = {min_p: Alerter(config, "evaluate") for min_p in THRESHOLDS}
        at_threshold: dict[float, list[Published]] = defaultdict(list)
        for now_s, message, matching in watched.frames():
            for min_p, alerter in alerters.items():
                varied = replace(matching, min_p=min_p)
                alerts = alerter.decide(varied, watched.pipeline.scene.phones, now_s)
                matches = replace(message, payload=Matches(message.payload.t, varied.matches))
                at_threshold[min_p] += [(now_s, each) for each in (*alerts, matches)]

        self._published[scene] = watched.published
        results = [watched.result(DEFAULT)]
        for min_p in THRESHOLDS:
            counts = tally(scene.labelled.truth, at_threshold[min_p])
            results.append(Result(DEFAULT, scene.name, scene.kind, scene.digest, dict(counts), min_p=min_p))
        return results


class Watched:
    """One replay, which also counts every pair of the likeliest matching, however unsure, in a band by its p."""

    def __init__(self, scene: Scene, core: Core, bands: Sequence[float]) -> None:
        self.pipeline = core(settings_of(scene.labelled.messages[0]))
        self.published: list[Published] = []
        self._scene, self._bands = scene, bands
        self._by_p: dict[int, Counts] = defaultdict(lambda: defaultdict(float))

    def frames(self) -> Iterator[tuple[float, Outgoing, Matching]]:
        """Each `matches` message, with its time and what lay behind it."""
        labelled = self._scene.labelled
        owners = {round(frame["t"], 3): frame["owners"] for frame in labelled.truth["frames"]}
        for now_s, message in replay(labelled.messages, source=self._scene.name, core=lambda _: self.pipeline):
            self.published.append((now_s, message))
            if not isinstance(message.payload, Matches) or (matching := self.pipeline.latest) is None:
                continue
            if labels := owners.get(round(message.payload.t, 3)):
                for match in replace(matching, min_p=0.0).matches:
                    band = self._by_p[bisect_right(self._bands, match.p) - 1]
                    band["pairs"] += 1
                    band["p"] += match.p
                    band["right"] += labels.get(str(match.track)) == match.device
            yield now_s, message, matching

    def result(self, row: str) -> Result:
        result = score(self._scene, row, self.published)
        result.by_p = self._by_p
        return result


def ablated(scene: Scene, row: str, core: Core) -> Result:
    watched = Watched(scene, core, FINE_P_BANDS)
    for _ in watched.frames():
        pass
    return watched.result(row)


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
