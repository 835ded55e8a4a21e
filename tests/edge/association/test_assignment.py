import itertools
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from pytest import approx

from vitag_edge.association.assignment import assign

tables = arrays(float, array_shapes(min_dims=2, max_dims=2, min_side=0, max_side=4), elements=st.floats(-25, 25))


def every_matching(log_odds):
    people, phones = log_odds.shape
    for choice in itertools.product([None, *range(phones)], repeat=people):
        pairs = [(person, phone) for person, phone in enumerate(choice) if phone is not None]
        if len({phone for _, phone in pairs}) == len(pairs):
            yield pairs, math.exp(sum(log_odds[pair] for pair in pairs))


@settings(derandomize=True, deadline=None)
@given(tables)
def test_the_matching_is_the_likeliest_of_all(log_odds):
    pairs, holders = assign(log_odds)
    assert len({pair.person for pair in pairs}) == len({pair.phone for pair in pairs}) == len(pairs)
    weight = math.exp(sum(log_odds[pair.person, pair.phone] for pair in pairs))
    assert weight == approx(max(weight for _, weight in every_matching(log_odds)))
    assert all(0 < pair.p <= total <= 1 + 1e-9 for pair, total in zip(pairs, holders.sum(axis=1), strict=True))


def test_confident_chances_agree_with_a_sum_over_every_matching():
    rng, errors = np.random.default_rng(0), []
    for _ in range(300):
        log_odds = rng.normal(-2, 5, (4, 4))
        exact = np.zeros((4, 4))
        for pairs, weight in every_matching(log_odds):
            for pair in pairs:
                exact[pair] += weight
        exact /= sum(weight for _, weight in every_matching(log_odds))
        for (person, phone, p), holders in zip(*assign(log_odds), strict=True):
            assert holders[person] == approx(p)
            if p > 0.8:
                errors.append(np.abs(holders - exact[:, phone]).max())
    assert len(errors) > 300
    assert np.mean(errors) < 0.01
    assert np.percentile(errors, 95) < 0.05


@pytest.mark.parametrize(("people", "phones"), [(2, 1), (2, 2), (3, 1), (3, 2), (3, 3)])
def test_companions_are_not_told_apart_but_one_of_them_has_the_phone(people, phones):
    holders = assign(np.full((people, phones), 15.0)).holders
    assert holders.sum(axis=1) == approx(np.ones(phones), abs=1e-3)
    assert holders.max() < 0.501


def test_poor_and_non_finite_evidence_matches_nobody():
    assert assign(np.array([[-0.1, np.nan], [np.inf, -3]])).pairs == []
