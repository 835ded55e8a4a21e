"""Who carries which phone: encode, compare, score, assign."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from vitag_edge.association.assignment import Assignment, Pair, assign
from vitag_edge.association.calibration import Calibration, Learned
from vitag_edge.association.inputs import PhoneReadings, phone_inputs, track_inputs
from vitag_edge.association.pair_table import PairTable
from vitag_edge.association.prior import Population, Prior, population_of
from vitag_edge.phones.phone import MATCHABLE_FOR_S, WAIT_S
from vitag_edge.phones.registry import Phones
from vitag_edge.protocol import Match, Refused
from vitag_edge.site import Site
from vitag_edge.tracking.scene import Snapshot
from vitag_engines.signature import SLOT_S, Backend, Floats, Inputs, Mask, Outputs
from vitag_engines.stages import StageTimer

BESIDE_M = 1.2
# The graphs run every so many slots. They are told the time between steps, so a crowd can do with fewer.
STEP_SLOTS, CROWD_STEP_SLOTS, CROWD_PAIRS = 2, 5, 8192
LONGEST_STEP_S = 0.6
STALLED_AFTER_S = 0.5
# Without ranges all rests on gait and course, and on composite scenes those fit a stranger more often than on
# simulated ones. This much is taken off the log odds of such a phone.
UNRANGED_CAUTION = 1.3


@dataclass(frozen=True)
class Step:
    """One run of the graphs."""

    inputs: Inputs
    population: Population
    readings: PhoneReadings


@dataclass(frozen=True)
class Matching:
    snapshot: Snapshot
    devices: list[str]
    phone_ids: list[int]
    step: Step | None  # None on a frame between two steps
    outputs: Outputs  # of the latest step
    log_odds: Floats  # [N, M], with the prior
    pairs: list[Pair]  # the likeliest matching, however unsure
    marginals: Floats
    min_p: float
    offset_suspect: bool

    @property
    def confident(self) -> list[Pair]:
        """Sure of the track, which may be hidden just now."""
        return [pair for pair in self.pairs if pair.p >= self.min_p]

    @property
    def matches(self) -> list[Match]:
        tracks = self.snapshot.tracks
        return [
            Match(int(tracks.detector_id[track]), self.devices[phone], round(p, 3))
            for track, phone, p in self.confident
            if tracks.unseen_s[track] == 0
        ]

    def p_place(self, area: Mask | None = None) -> list[float]:
        """For each pair, the chance that the phone is where its track is, whoever holds it.

        That means with that track or one right beside it, or with any that shares the `area` [N] with it.
        """
        tracks, phones = [pair.track for pair in self.pairs], [pair.phone for pair in self.pairs]
        position = self.snapshot.tracks.position
        there = np.abs(position[tracks, None] - position) < BESIDE_M
        if area is not None:
            there |= area[tracks, None] & area
        return np.minimum((self.marginals.T[phones] * there).sum(axis=1), 1).tolist()


class Matcher:
    def __init__(self, site: Site, backend: Backend, learned: Learned | None, stage: StageTimer) -> None:
        self.calibration = Calibration(site, learned)
        self._backend, self._stage = backend, stage
        self._table, self._prior = PairTable(), Prior()
        self._stepped_slot = -STEP_SLOTS
        self._log_odds: Floats = np.zeros((0, 0))
        self._assignment = Assignment([], self._log_odds)

    def match(self, snapshot: Snapshot, phones: Phones, min_p: float) -> Matching:
        devices, known = list(phones), list(phones.values())
        track_ids, phone_ids, table = snapshot.tracks.id.tolist(), [phone.id for phone in known], self._table
        moved = table.align(track_ids, phone_ids)
        due = CROWD_STEP_SLOTS if table.scored.size > CROWD_PAIRS else STEP_SLOTS
        step = self._step(snapshot, phones) if snapshot.slot - self._stepped_slot >= due else None
        if step or moved:
            with self._stage("assign"):
                population = step.population if step else population_of(known, snapshot.arrived_s)
                fresh = np.array([snapshot.arrived_s - phone.sampled_s < MATCHABLE_FOR_S for phone in known], bool)
                prior = self._prior.log_odds(len(track_ids), population) - UNRANGED_CAUTION * ~population.ranging
                prior = np.where(table.scored & fresh, prior, -np.inf)
                self._log_odds = table.scores["log_odds"][0] + prior
                self._assignment = assign(self._log_odds)
                if step:
                    self._learn(snapshot, list(zip(phone_ids, devices, strict=True)), step, prior)
        found = table.outputs, self._log_odds, *self._assignment
        return Matching(snapshot, devices, phone_ids, step, *found, min_p, self.calibration.offset_suspect)

    def _step(self, snapshot: Snapshot, phones: Phones) -> Step:
        calibration, known = self.calibration, list(phones.values())
        elapsed_s = min((snapshot.slot - self._stepped_slot) * SLOT_S, LONGEST_STEP_S)
        with self._stage("sense"):
            ap = calibration.site.access_point
            packed, readings = phone_inputs(known, phones.history, snapshot.exposed_s, ap, calibration.corrections)
            inputs = Inputs(
                *track_inputs(snapshot, ap),
                *packed,
                state=self._table.outputs.next_state,
                lag_prior=calibration.step_lag.prior(snapshot.tracks.id.tolist(), snapshot.age_known),
                elapsed_s=np.array([elapsed_s], np.float32),
            )
        outputs = self._backend.step(inputs, self._stage)
        if not np.isfinite(outputs.scores.sum() + outputs.next_state.sum()):
            raise Refused("not_finite")  # before it can reach any pair's state
        # A still phone that falls silent has said nothing new. The graphs would read the gap as a change.
        stalled = [phone.still_s > WAIT_S and snapshot.exposed_s - phone.sampled_s > STALLED_AFTER_S for phone in known]
        self._table.keep(outputs, np.array(stalled, bool))
        self._stepped_slot = snapshot.slot
        return Step(inputs, population_of(known, snapshot.arrived_s), readings)

    def _learn(self, snapshot: Snapshot, phones: list[tuple[int, str]], step: Step, prior: Floats) -> None:
        elapsed_s, scores = float(step.inputs.elapsed_s[0]), self._table.scores
        self._prior.learn(self._assignment.marginals, step.population, elapsed_s)
        lag_free = scores["lag_free_log_odds"][0] + prior
        self.calibration.step_lag.learn(snapshot.tracks.id.tolist(), lag_free, scores["step_lag"])
        self.calibration.learn(snapshot, phones, step.readings, self._assignment.pairs, elapsed_s)
