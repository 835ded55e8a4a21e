"""Who carries which phone: translate, cost, evidence, assign."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from vitag_edge.matching.assignment import Pair, assign
from vitag_edge.matching.calibration import Calibration, Learned
from vitag_edge.matching.channels import observe
from vitag_edge.matching.clues import ClueFinder
from vitag_edge.matching.evidence import Evidence
from vitag_edge.protocol import Match, Refused
from vitag_edge.sensing.window import Window
from vitag_edge.site import Site
from vitag_edge.stages import StageTimer
from vitag_engines.backend import Backend, Floats, Observed
from vitag_engines.model import Model

BESIDE_M = 1.2


@dataclass(frozen=True)
class Matching:
    window: Window
    phones: Observed
    prediction: Floats
    log_odds: Floats  # [N, M]
    pairs: list[Pair]  # the likeliest matching, however unsure
    min_p: float

    @property
    def confident(self) -> list[Pair]:
        """Sure of the person, who may be hidden just now."""
        return [pair for pair in self.pairs if pair.p >= self.min_p]

    @property
    def placed(self) -> list[Pair]:
        """Sure of the place, if not of which companion holds the phone. That is enough for an alert."""
        return [pair for pair in self.pairs if pair.p_place >= self.min_p]

    @property
    def matches(self) -> list[Match]:
        window = self.window
        return [
            Match(window.tracks[person], window.devices[phone], round(p, 3))
            for person, phone, p, _ in self.confident
            if window.unseen_s[person] == 0
        ]


class Matcher:
    def __init__(self, site: Site, model: Model, backend: Backend, learned: Learned | None, stage: StageTimer) -> None:
        self.calibration = Calibration(site, learned)
        self._backend, self._stage = backend, stage
        self._clues = ClueFinder()
        self._evidence = Evidence(model.weights)

    def match(self, window: Window, min_p: float) -> Matching:
        offset_m = self.calibration.ftm_offset_m
        with self._stage("translate"):
            translation = self._backend.translate(window.camera)
        with self._stage("cost"):
            phones = observe(window.streams, offset_m, self.calibration.heading_deg)
            comparison = self._backend.cost(translation, window.seen, phones)
        if not np.isfinite(comparison.prediction.sum() + comparison.cost.sum()):
            raise Refused("not_finite")  # before it can reach any pair's memory
        with self._stage("evidence"):
            log_odds = self._evidence.weigh(window, self._clues.find(window, phones, comparison, offset_m))
        with self._stage("assign"):
            pairs = assign(log_odds, np.abs(window.place[:, None] - window.place) < BESIDE_M)
            self.calibration.learn(window, comparison.prediction, pairs)
        return Matching(window, phones, comparison.prediction, log_odds, pairs, min_p)
