"""Who carries which phone: translate, cost, evidence, assign."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from vitag_edge.association.assignment import Pair, assign
from vitag_edge.association.calibration import Calibration, Learned
from vitag_edge.association.clues import ClueFinder
from vitag_edge.association.evidence import Evidence
from vitag_edge.association.rest import Rest
from vitag_edge.association.translation import translate
from vitag_edge.association.window import Window
from vitag_edge.protocol import Match
from vitag_edge.site import Site
from vitag_edge.stages import StageTimer
from vitag_engines.bundle import Model
from vitag_engines.signature import Backend, Floats, Mask, Observed

BESIDE_M = 1.2
# The evidence network is trained with every other pair known, so alone it is too sure. This share of its log odds
# makes p honest on simulated scenes that it was not trained on.
CAUTION = 0.75


@dataclass(frozen=True)
class Matching:
    window: Window
    phones: Observed
    prediction: Floats
    log_odds: Floats  # [N, M]
    pairs: list[Pair]  # the likeliest matching, however unsure
    holders: Floats  # [pairs, N]: the chance that each person has the pair's phone
    min_p: float

    @property
    def confident(self) -> list[Pair]:
        """Sure of the person, who may be hidden just now."""
        return [pair for pair in self.pairs if pair.p >= self.min_p]

    @property
    def matches(self) -> list[Match]:
        window = self.window
        return [
            Match(window.tracks[person], window.devices[phone], round(p, 3))
            for person, phone, p in self.confident
            if window.unseen_s[person] == 0
        ]

    def p_place(self, area: Mask | None = None) -> list[float]:
        """For each pair, the chance that the phone is where its person is, whoever holds it.

        That means with them or someone right beside them, or with anyone who shares the `area` [N] with them.
        """
        people, place = [pair.person for pair in self.pairs], self.window.place
        there = np.abs(place[people, None] - place) < BESIDE_M
        if area is not None:
            there |= area[people, None] & area
        return np.minimum((self.holders * there).sum(axis=1), 1).tolist()


class Matcher:
    def __init__(self, site: Site, model: Model, backend: Backend, learned: Learned | None, stage: StageTimer) -> None:
        self.calibration = Calibration(site, learned)
        self._backend, self._stage = backend, stage
        self._clues, self._rest = ClueFinder(), Rest()
        self._evidence = Evidence(model.weights)

    def match(self, window: Window, min_p: float) -> Matching:
        calibration = self.calibration
        translation = translate(self._backend, window, calibration.ftm_offset_m, calibration.heading_deg, self._stage)
        prediction = translation.comparison.prediction
        with self._stage("evidence"):
            clues = self._clues.find(window, translation)
            log_odds = CAUTION * self._evidence.weigh(window, clues, self._rest.awake(window))
        with self._stage("assign"):
            pairs, holders = assign(log_odds)
            calibration.learn(window, prediction, pairs)
        return Matching(window, translation.phones, prediction, log_odds, pairs, holders, min_p)
