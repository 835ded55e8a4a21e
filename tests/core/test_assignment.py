import itertools
import math

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from pytest import approx

from vitag_edge.matching.assignment import assign

tables = arrays(float, array_shapes(min_dims=2, max_dims=2, min_side=0, max_side=4), elements=st.floats(-25, 25))


def apart(log_odds):
    return assign(np.array(log_odds, float), np.eye(len(log_odds), dtype=bool))


def every_matching(log_odds):
    people, phones = log_odds.shape
    for choice in itertools.product([None, *range(phones)], repeat=people):
        pairs = [(person, phone) for person, phone in enumerate(choice) if phone is not None]
        if len({phone for _, phone in pairs}) == len(pairs):
            yield pairs, math.exp(sum(log_odds[pair] for pair in pairs))


@settings(derandomize=True, deadline=None)
@given(tables)
def test_the_matching_is_the_likeliest_of_all(log_odds):
    pairs = apart(log_odds)
    assert len({pair.person for pair in pairs}) == len({pair.phone for pair in pairs}) == len(pairs)
    weight = math.exp(sum(log_odds[pair.person, pair.phone] for pair in pairs))
    assert weight == approx(max(weight for _, weight in every_matching(log_odds)))
    assert all(0 < pair.p <= pair.p_place <= 1 for pair in pairs)


def test_confident_chances_agree_with_a_sum_over_every_matching():
    rng, errors = np.random.default_rng(0), []
    for _ in range(300):
        log_odds = rng.normal(-2, 5, (4, 4))
        matchings = list(every_matching(log_odds))
        for person, phone, p, _ in apart(log_odds):
            exact = sum(w for pairs, w in matchings if (person, phone) in pairs) / sum(w for _, w in matchings)
            if p > 0.8:
                errors.append(abs(p - exact))
    assert len(errors) > 300
    assert np.mean(errors) < 0.01
    assert np.percentile(errors, 95) < 0.05


def test_companions_are_an_even_chance_but_their_place_is_sure():
    for log_odds in ([[15, 15], [15, 15]], [[15], [15]]):
        assert apart(log_odds)[0][2:] == approx((0.5, 0.5), abs=1e-3)
        assert assign(np.array(log_odds, float), np.ones((2, 2), bool))[0][2:] == approx((0.5, 1), abs=1e-3)


def test_poor_and_non_finite_evidence_matches_nobody():
    assert apart([[-0.1, np.nan], [np.inf, -3]]) == []
