"""Phones are stepped in tiles, which changes no answer in a small scene and few in a crowd."""

import numpy as np
import pytest
from pytest import approx

from support.scenes import matched, run
from vitag_edge.association import tiles
from vitag_edge.association.pair_table import places_in
from vitag_edge.association.tiles import Tiles, choose_tracks
from vitag_engines.signature import NEW, NO_STATE
from vitag_tools.lab.bench.load import full_load
from vitag_tools.lab.scoring import figures, tally
from vitag_tools.lab.simulator.scenes import simulate


@pytest.fixture(scope="module")
def room():
    scene = simulate("room", 3, 25)
    return scene, run(scene.messages)[0]


def test_tiles_that_go_together_give_the_answers_of_one(room, monkeypatch):
    scene, whole = room
    monkeypatch.setattr(tiles, "TILE_PHONES", 2)
    ours, theirs = matched(run(scene.messages)[0])[-1][1], matched(whole)[-1][1]
    assert len(theirs) > 2
    assert ours == {device: (track, approx(p, abs=0.01)) for device, (track, p) in theirs.items()}


def test_tiles_that_take_turns_match_nearly_as_well(room, monkeypatch):
    scene, whole = room
    monkeypatch.setattr(tiles, "TILE_PHONES", 1)
    monkeypatch.setattr(tiles, "CROWD_PAIRS", 0)
    ours, theirs = (figures(tally(scene.truth, each)) for each in (run(scene.messages)[0], whole))
    assert ours["precision"] > 99 and ours["recall"] > theirs["recall"] - 5


def test_tracks_that_take_turns_match_as_well_and_give_absent_phones_to_nobody(monkeypatch):
    scene = full_load(people=64, phones=96, duration_s=25)
    monkeypatch.setattr(tiles, "TILE_PHONES", 20)
    whole = run(scene.messages)[0]
    monkeypatch.setattr(tiles, "MOST_STEP_PAIRS", 36 * 20)
    published = run(scene.messages)[0]
    assert matched(published) != matched(whole)
    ours, theirs = (figures(tally(scene.truth, each)) for each in (published, whole))
    assert ours["precision"] > 99.5 and ours["recall"] > theirs["recall"] - 2 > 50


def test_in_the_fullest_crowd_a_match_never_waits_and_no_other_track_waits_long():
    rng, held, steps = np.random.default_rng(0), [], {}
    ids, matched_ids = list(range(256)), set(range(100, 152))
    for turn in range(60):
        leaving = int(rng.choice(sorted(set(ids) - matched_ids)))
        ids = rng.permutation([each for each in ids if each != leaving] + [256 + turn]).tolist()
        marginals = rng.uniform(0, 0.002, (256, 52))
        marginals[np.isin(ids, list(matched_ids))] += 0.9 * np.eye(52)
        chosen = choose_tracks(places_in(held, ids), marginals, np.zeros(256))
        stepped, waiting = (np.take(ids, rows).tolist() for rows in chosen)
        assert len(stepped) == 144 and matched_ids <= set(stepped)
        assert set(held) & set(ids) <= {*stepped, *waiting}  # no state is lost
        held, steps = stepped + waiting, steps | dict.fromkeys(stepped, turn)
        if turn >= 2:
            assert min(steps[each] for each in ids) >= turn - 2


def test_hidden_tracks_wait_unless_they_are_new_or_may_hold_a_phone():
    state_rows, marginals, unseen_s = np.arange(200), np.zeros((200, 52)), np.repeat([0.0, 2.0], [142, 58])
    state_rows[150], marginals[160, 0] = NEW, 0.3
    assert sorted(choose_tracks(state_rows, marginals, unseen_s)[0]) == [*range(142), 150, 160]


def test_a_tile_keeps_nothing_once_its_phones_have_gone():
    schedule = Tiles()
    _, (second, _) = schedule.due(0, 1, [0, 52])
    second.keep(np.ones_like(NO_STATE), [7], [8])
    schedule.due(2, 1, [0])
    assert not second.state.any() and second.phone_ids == []


@pytest.mark.parametrize("phones", [60, 104, 156, 256])
def test_tiles_that_went_together_part_when_a_crowd_gathers(phones):
    schedule = Tiles()
    for slot in range(40):
        due = schedule.due(slot, 10 if slot < 9 else 256, list(range(phones)))
        assert slot < 10 or len(due) == 1
        for tile, _ in due:
            schedule.stepped_slot = tile.stepped_slot = slot


@pytest.mark.parametrize("slots_a_frame", [1, 2])
def test_in_the_fullest_crowd_no_frame_does_much_and_no_phone_waits_long(slots_a_frame):
    schedule, steps = Tiles(), [[0] for _ in range(256)]
    for slot in range(0, 100, slots_a_frame):
        due = schedule.due(slot, 256, list(range(256)))
        assert sum(len(columns) for _, columns in due) <= 52 * max(slots_a_frame, 2 * (slot == 0))
        for tile, columns in due:
            schedule.stepped_slot = tile.stepped_slot = slot
            for phone in columns:
                steps[phone].append(slot)
    assert max(np.diff([*slots, 100]).max() for slots in steps) == 4 + slots_a_frame
