"""Who carries which phone: encode, compare, score, assign."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from vitag_edge.association.assignment import Assignment, Indices, Pair, assign
from vitag_edge.association.calibration import Calibration, Learned
from vitag_edge.association.inputs import PhoneReadings, phone_inputs, track_inputs
from vitag_edge.association.pair_table import Latest, PairTable, places_in
from vitag_edge.association.prior import Population, Prior, population_of
from vitag_edge.association.tiles import Tile, Tiles, choose_tracks, elapsed_s
from vitag_edge.phones.history import History
from vitag_edge.phones.phone import MATCHABLE_FOR_S, WAIT_S, Phone
from vitag_edge.phones.registry import Phones
from vitag_edge.protocol import Match, Refused
from vitag_edge.site import Site
from vitag_edge.tracking.scene import Snapshot
from vitag_engines.signature import Backend, Floats, Inputs, Mask
from vitag_engines.stages import StageTimer

BESIDE_M = 1.2
STALLED_AFTER_S = 0.5
# Without ranges all rests on gait and course, and on composite scenes those fit a stranger more often than on
# simulated ones. This much is taken off the log odds of such a phone.
UNRANGED_CAUTION = 1.3


@dataclass(frozen=True)
class Step:
    """The graphs' run on one frame. In a crowd it takes only some of the phones."""

    tracks: tuple[Floats, Floats]  # the track encoder's inputs
    phones: tuple[Floats, Floats, Floats]  # the phone encoder's, for those in `columns`
    columns: Indices
    elapsed_s: float  # since the last run
    phone_elapsed_s: Floats  # [M]: since each phone's last, or 0 for one that this run left out
    population: Population
    readings: PhoneReadings  # [M], with none for those left out


@dataclass(frozen=True)
class Matching:
    snapshot: Snapshot
    devices: list[str]
    phone_ids: list[int]
    step: Step | None  # None on a frame between two steps
    outputs: Latest  # like the snapshot, good until the next frame
    log_odds: Floats  # [N, M], with the prior
    pairs: list[Pair]  # the likeliest matching, however unsure
    marginals: Floats
    min_p: float
    offset_suspect: bool

    @cached_property
    def confident(self) -> list[Pair]:
        """Sure of the track, which may be hidden just now."""
        return [pair for pair in self.pairs if pair.p >= self.min_p]

    @cached_property
    def matches(self) -> list[Match]:
        detector_ids, unseen_s = self.snapshot.tracks.detector_id.tolist(), self.snapshot.tracks.unseen_s.tolist()
        return [
            Match(detector_ids[track], self.devices[phone], round(p, 3))
            for track, phone, p in self.confident
            if unseen_s[track] == 0
        ]

    def placed(self, area: Mask | None = None) -> Iterator[tuple[Pair, float]]:
        """Each pair, and the chance that the phone is where its track is, whoever holds it.

        That means with that track or one right beside it, or with any that shares the `area` [N] with it.
        """
        tracks, beside, elsewhere = self._phone_places
        p = beside if area is None else beside + area[tracks] * (elsewhere @ area)
        return zip(self.pairs, np.minimum(p, 1).tolist(), strict=True)

    @cached_property
    def _phone_places(self) -> tuple[list[int], Floats, Floats]:
        """For each pair: its track, the chance that the phone is there or beside it, and its other marginals [N]."""
        tracks, phones = [pair.track for pair in self.pairs], [pair.phone for pair in self.pairs]
        position, marginals = self.snapshot.tracks.position, self.marginals.T[phones]
        beside = marginals * (np.abs(position[tracks, None] - position) < BESIDE_M)
        return tracks, beside.sum(axis=1), marginals - beside


class Matcher:
    def __init__(self, site: Site, backend: Backend, learned: Learned | None, stage: StageTimer) -> None:
        self.calibration, self.tiles = Calibration(site, learned), Tiles()
        self._backend, self._stage = backend, stage
        self._table, self._prior = PairTable(), Prior()
        self._log_odds: Floats = np.zeros((0, 0))
        self._assignment = Assignment([], self._log_odds)

    def match(self, snapshot: Snapshot, phones: Phones, min_p: float) -> Matching:
        devices, known = list(phones), list(phones.values())
        track_ids, phone_ids, table = snapshot.tracks.id.tolist(), [phone.id for phone in known], self._table
        moved = table.align(track_ids, phone_ids)
        due = self.tiles.due(snapshot.slot, len(track_ids), [phone.row or 0 for phone in known])
        step = self._step(snapshot, known, phones.history, due) if due else None
        if step or moved:
            with self._stage("assign"):
                population = step.population if step else population_of(known, snapshot.arrived_s)
                fresh = np.array([snapshot.arrived_s - phone.sampled_s < MATCHABLE_FOR_S for phone in known], bool)
                prior = self._prior.log_odds(len(track_ids), population) - UNRANGED_CAUTION * ~population.ranging
                prior = np.where(table.scored & fresh, prior.astype(np.float32), np.float32(-np.inf))
                self._log_odds = table.scores["log_odds"][0] + prior
                self._assignment = assign(self._log_odds)
                table.marginals = self._assignment.marginals
                if step:
                    self._learn(snapshot, list(zip(phone_ids, devices, strict=True)), step, prior)
        found = table.latest, self._log_odds, *self._assignment
        return Matching(snapshot, devices, phone_ids, step, *found, min_p, self.calibration.offset_suspect)

    def _step(self, snapshot: Snapshot, phones: list[Phone], history: History, due: list[tuple[Tile, Indices]]) -> Step:
        calibration, slot, track_ids = self.calibration, snapshot.slot, snapshot.tracks.id.tolist()
        with self._stage("sense"):
            ap, taken = calibration.site.access_point, np.sort(np.concatenate([columns for _, columns in due]))
            stepped = [phones[column] for column in taken]
            packed, readings = phone_inputs(stepped, history, snapshot.exposed_s, ap, calibration.corrections)
            step = Step(
                track_inputs(snapshot, ap),
                packed,
                taken,
                elapsed_s(self.tiles.stepped_slot, slot),
                np.zeros(len(phones), np.float32),
                population_of(phones, snapshot.arrived_s),
                readings.among(len(phones), taken),
            )
            lag_prior = calibration.step_lag.prior(track_ids, snapshot.age_known)
        self.tiles.stepped_slot = slot
        for tile, columns in due:
            step.phone_elapsed_s[columns], tile.stepped_slot = elapsed_s(tile.stepped_slot, slot), slot
            members = [phones[column] for column in columns]
            phone_ids, among = [phone.id for phone in members], np.searchsorted(taken, columns)
            track_from = places_in(tile.track_ids, track_ids)
            rows, waiting = choose_tracks(track_from, self._table.marginals[:, columns], snapshot.tracks.unseen_s)
            kept = np.concatenate([rows, waiting])
            inputs = Inputs(
                track_slots=step.tracks[0][rows],
                track_now=step.tracks[1][rows],
                phone_slots=packed[0][among],
                phone_seconds=packed[1][among],
                phone_now=packed[2][among],
                track_from=track_from[kept].astype(np.float32),
                phone_from=places_in(tile.phone_ids, phone_ids).astype(np.float32),
                lag_prior=lag_prior[:, rows],
                phone_elapsed_s=step.phone_elapsed_s[columns] * ~_stalled(members, snapshot.exposed_s),
                state=tile.state,
            )
            outputs = self._backend.step(inputs, self._stage)
            if not np.isfinite(outputs.scores).all():
                tile.clear()  # in case the fault lies there
                raise Refused("not_finite")
            tile.keep(outputs.next_state, snapshot.tracks.id[kept].tolist(), phone_ids)
            self._table.keep(outputs, rows, columns)
        return step

    def _learn(self, snapshot: Snapshot, phones: list[tuple[int, str]], step: Step, prior: Floats) -> None:
        scores = self._table.scores
        self._prior.learn(self._assignment.marginals, step.population, step.elapsed_s)
        lag_free = scores["lag_free_log_odds"][0] + prior
        self.calibration.step_lag.learn(snapshot.tracks.id.tolist(), lag_free, scores["step_lag"], step.columns)
        self.calibration.learn(snapshot, phones, step.readings, self._assignment.pairs, step.phone_elapsed_s)


def _stalled(phones: list[Phone], now_s: float) -> Mask:
    """A still phone that falls silent has said nothing new. The graphs would read the gap as a change."""
    return np.array([phone.still_s > WAIT_S and now_s - phone.sampled_s > STALLED_AFTER_S for phone in phones], bool)
